package sys

// Call describes one call of a primitive.
type Call struct {
	// Op is the method name. For an open Disk it starts with "Disk".
	Op string
	// Args holds the paths and names among the arguments. For Run they are the program and its arguments.
	Args []string
	// Mutating is true if the call can modify the host.
	Mutating bool
	// UsesDescriptor is true if the call needs no namespace, like a call on an open device.
	UsesDescriptor bool
}

// Interceptor wraps each primitive. It calls do to run the primitive, and returns the error for the caller.
type Interceptor func(call Call, do func() error) error

// Intercept wraps each method of backend with interceptor. Production code uses it to enter a namespace; tests use it to
// record calls and to inject faults and crashes.
func Intercept(backend Backend, interceptor Interceptor) Backend {
	return interceptedBackend{backend, interceptor}
}

type interceptedBackend struct {
	inner       Backend
	interceptor Interceptor
}

func newReadCall(op string, args ...string) Call     { return Call{Op: op, Args: args} }
func newMutatingCall(op string, args ...string) Call { return Call{Op: op, Args: args, Mutating: true} }

func interceptResult[T any](interceptor Interceptor, call Call, do func() (T, error)) (value T, err error) {
	err = interceptor(call, func() (err error) {
		value, err = do()
		return err
	})
	return value, err
}

// interceptHandle is interceptResult for a resource that must be released if the interceptor turns success into failure.
func interceptHandle[T comparable](interceptor Interceptor, call Call, do func() (T, error), release func(T)) (T, error) {
	var zero T
	value, err := interceptResult(interceptor, call, do)
	if err != nil && value != zero {
		release(value)
		value = zero
	}
	return value, err
}

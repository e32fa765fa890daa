package blockdock

// KernelKey is an entry of the kernel's keyring.
type KernelKey struct {
	Type, Description string
	Payload           []byte
}

// Package errdefs gives errors a kind, which errors.Is can test, and a gRPC code, without importing gRPC.
//
// A message has the form "operation: observation; remedy". Public packages re-export the kinds that they return, so a
// kind is the same value in every package.
package errdefs

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/blockdock/blockdock"
)

// NewKind returns a sentinel error that maps to code.
func NewKind(code blockdock.StatusCode, message string) error {
	return WithCode(code, errors.New(message))
}

type kindError struct {
	error
	kind error
	code blockdock.StatusCode
}

func (c *kindError) Unwrap() error              { return c.error }
func (c *kindError) Is(target error) bool       { return errors.Is(c.kind, target) }
func (c *kindError) Code() blockdock.StatusCode { return c.code }

// Errorf formats like fmt.Errorf, %w included, and makes the result match kind.
func Errorf(kind error, format string, args ...any) error {
	return &kindError{error: fmt.Errorf(format, args...), kind: kind, code: blockdock.Code(kind)}
}

// WithCode overrides the gRPC code of err and keeps its message and error chain.
func WithCode(code blockdock.StatusCode, err error) error {
	if err == nil {
		return nil
	}
	return &kindError{error: err, code: code}
}

// ContextErrorf returns the error for a wait that ctx ended. The result matches kind and ctx.Err(), and has a code that
// makes kubelet retry.
func ContextErrorf(ctx context.Context, kind error, format string, args ...any) error {
	code := blockdock.CodeAborted
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		code = blockdock.CodeDeadlineExceeded
	}
	return &kindError{error: fmt.Errorf("%w (%w)", fmt.Errorf(format, args...), ctx.Err()), kind: kind, code: code}
}

// Redact replaces each of secrets in message with "<redacted>".
func Redact(message string, secrets []string) string {
	for _, secret := range secrets {
		if secret != "" {
			message = strings.ReplaceAll(message, secret, "<redacted>")
		}
	}
	return message
}

// Prefix wraps err with the name of the failed operation. It returns nil if err is nil.
func Prefix(operation string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", operation, err)
}

// Package doctest tests the documentation: code blocks compile, links resolve, and examples run.
package doctest

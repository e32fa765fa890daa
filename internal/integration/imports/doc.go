// Package imports checks the direction of the module's imports.
package imports

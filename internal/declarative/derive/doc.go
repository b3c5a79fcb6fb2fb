// Package derive works out from releases what their operator needs: the schema of spec.values, and its permissions.
// The same releases always give the same result.
package derive

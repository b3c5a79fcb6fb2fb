// Package operon carries Operon's own source, which is how a new project gets the SDK and how a binary builds the
// image for another platform. Programs that use Operon import the packages below this one.
package operon

import "embed"

// Source is the module without its tests, examples and manual. It is exported only for the operon command, and is
// outside the compatibility promise: any release may change or remove it.
//
// A pattern cannot exclude, so the three on each line together match the Go files whose names do not end in _test,
// in cmd, effect, etcd, instance, internal, operator and operators; *[^a] keeps out of testdata.
// TestSource names any file that they miss.
//
//go:embed go.mod go.sum LICENSE source.go
//go:embed [ceio][^x]*/*[^_]????.go [ceio][^x]*/*[^s]?.go [ceio][^x]*/*[^e]??.go
//go:embed [ceio][^x]*/*/*[^_]????.go [ceio][^x]*/*/*[^s]?.go [ceio][^x]*/*/*[^e]??.go
//go:embed [ceio][^x]*/*[^a]/*/*[^_]????.go [ceio][^x]*/*[^a]/*/*[^s]?.go [ceio][^x]*/*[^a]/*/*[^e]??.go
//go:embed internal/catalog/*/*/*[^_]????.go internal/catalog/*/*/*[^s]?.go internal/catalog/*/*/*[^e]??.go
//go:embed operators/*/*/*/*[^_]????.go operators/*/*/*/*[^s]?.go operators/*/*/*/*[^e]??.go
//go:embed operators/*/bundle operators/*/releases internal/*/*.tmpl instance/ssh/*.sh
//go:embed internal/console/assets internal/console/templates internal/timeline/store/schema.sql
var Source embed.FS

// Package startup holds off the garbage collector while the program's other packages are initialised, which takes
// a sixth off the start of every command. It imports next to nothing, so that it comes among the first.
package startup

import "runtime/debug"

var percent = debug.SetGCPercent(-1)

// End lets the collector run as GOGC says.
func End() { debug.SetGCPercent(percent) }

// Package phrase has the turns of phrase that many messages share.
package phrase

import (
	"fmt"
	"slices"
)

// Count returns such as "1 package" or "2 packages".
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

// Few returns the first so many items and, in place of any others, "and N more".
func Few(items []string, most int) []string {
	if len(items) <= most {
		return items
	}
	return append(slices.Clip(items[:most]), fmt.Sprintf("and %d more", len(items)-most))
}

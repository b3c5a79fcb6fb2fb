package console

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"fmt"
	"html/template"
	"io/fs"
	"net/http"
	"strings"
	"sync"
	"time"
	"unicode"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/operon-dev/operon/internal/phrase"
)

//go:embed templates assets
var files embed.FS

// templates are parsed at the first page, since every command would otherwise pay for it.
var templates = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Funcs(template.FuncMap{
		"link": link, "path": pathOf, "objectLink": objectLink, "historyLink": historyLink,
		"markdown": markdown, "diff": diffLines, "sentence": sentence, "count": phrase.Count, "join": strings.Join, "lower": lower,
		"age":  func(since time.Time) string { return duration.HumanDuration(time.Since(since)) },
		"add":  func(a, b int) int { return a + b },
		"list": func(items ...any) []any { return items },
	}).ParseFS(files, "templates/*.html"))
})

// render makes the whole page first, so that a failure leaves no half of one.
func render(w http.ResponseWriter, status int, name string, data any) {
	var page bytes.Buffer
	if err := templates().ExecuteTemplate(&page, name, data); err != nil {
		http.Error(w, "The console cannot make this page: "+err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	_, _ = page.WriteTo(w) // it fails only if the browser has gone
}

func serveAsset(w http.ResponseWriter, r *http.Request) {
	content, err := fs.ReadFile(files, "assets/"+r.PathValue("name"))
	if err != nil {
		http.NotFound(w, r)
		return
	}
	w.Header().Set("Cache-Control", "no-cache")
	w.Header().Set("ETag", fmt.Sprintf(`"%.8x"`, sha256.Sum256(content)))
	http.ServeContent(w, r, r.PathValue("name"), time.Time{}, bytes.NewReader(content))
}

type diffLine struct{ Class, Text string }

func diffLines(diff string) (lines []diffLine) {
	for line := range strings.Lines(diff) {
		lines = append(lines, diffLine{map[byte]string{'+': "added", '-': "removed", '@': "hunk"}[line[0]], strings.TrimSuffix(line, "\n")})
	}
	return lines
}

// sentence begins a phrase or an error with a capital, unless its first word is a name.
func sentence(phrase any) string {
	text := fmt.Sprint(phrase)
	first, size := utf8.DecodeRuneInString(text)
	if word, _, _ := strings.Cut(text, " "); strings.ContainsFunc(word, func(c rune) bool { return !unicode.IsLower(c) }) || text == "" {
		return text
	}
	return string(unicode.ToUpper(first)) + text[size:]
}

func lower(word any) string { return strings.ToLower(fmt.Sprint(word)) }

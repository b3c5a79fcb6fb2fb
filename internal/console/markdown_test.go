package console

import (
	"strings"
	"testing"

	"golang.org/x/net/html"
)

func TestMarkdown(t *testing.T) {
	for text, want := range map[string]string{
		"# Title":                         "<h2>Title</h2>",
		"use <name> here":                 "<p>use &lt;name&gt; here</p>",
		"[a](https://example.com/?q=\"x)": `<p><a href="https://example.com/?q=%22x">a</a></p>`,
		"[a](/signout) [b](//host/)":      "<p>a b</p>",
		"![logo](https://example.com/x)":  "<p>logo</p>",
	} {
		if got := strings.TrimSpace(string(markdown(text))); got != want {
			t.Errorf("%q is %s, want %s", text, got, want)
		}
	}
}

func FuzzMarkdown(f *testing.F) {
	for _, seed := range []string{
		"<script>x</script>", "[a](javascript:x)", "[a](java&#115;cript:x)", "<javascript:x>", "[![a](b)](data:text/html,x)", "[a]\n\n[a]: vbscript:x 't'",
		"```\" onload=x\ncode\n```", "a|b\n:-|-:\n<i>|www.example.com", "3. me@example.com",
	} {
		f.Add(seed)
	}
	const inert = " p h2 h3 h4 h5 h6 a em strong del code pre ul ol li blockquote hr br table thead tbody tr th td "
	f.Fuzz(func(t *testing.T, text string) {
		for tokens := html.NewTokenizer(strings.NewReader(string(markdown(text)))); tokens.Next() != html.ErrorToken; {
			token := tokens.Token()
			if token.Type != html.TextToken && !strings.Contains(inert, " "+token.Data+" ") {
				t.Errorf("%q gives %s", text, token)
			}
			for _, a := range token.Attr {
				address := strings.ToLower(a.Val)
				if leaves := strings.HasPrefix(address, "http") || strings.HasPrefix(address, "mailto:"); a.Key != "title" && a.Key != "class" && a.Key != "start" && (a.Key != "href" || !leaves) {
					t.Errorf("%q gives %s", text, token)
				}
			}
		}
	})
}

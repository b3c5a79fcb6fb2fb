package console

import (
	"bytes"
	"html/template"
	"net/url"
	"strings"
	"sync"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/parser"
	"github.com/yuin/goldmark/text"
	"github.com/yuin/goldmark/util"
)

// longestMarkdown bounds the time of a parse, which some texts make grow with the square of their length.
const longestMarkdown = 64 << 10

// converter has no parser for HTML, which so stays the text that it is.
var converter = sync.OnceValue(func() goldmark.Markdown {
	return goldmark.New(goldmark.WithParser(parser.NewParser(
		parser.WithBlockParsers(
			util.Prioritized(parser.NewSetextHeadingParser(), 1), util.Prioritized(parser.NewThematicBreakParser(), 2),
			util.Prioritized(parser.NewListParser(), 3), util.Prioritized(parser.NewListItemParser(), 4),
			util.Prioritized(parser.NewCodeBlockParser(), 5), util.Prioritized(parser.NewATXHeadingParser(), 6),
			util.Prioritized(parser.NewFencedCodeBlockParser(), 7), util.Prioritized(parser.NewBlockquoteParser(), 8),
			util.Prioritized(parser.NewParagraphParser(), 9),
		),
		parser.WithInlineParsers(
			util.Prioritized(parser.NewCodeSpanParser(), 1), util.Prioritized(parser.NewLinkParser(), 2),
			util.Prioritized(parser.NewAutoLinkParser(), 3), util.Prioritized(parser.NewEmphasisParser(), 4),
		),
		parser.WithParagraphTransformers(parser.DefaultParagraphTransformers()...),
	)), goldmark.WithExtensions(extension.NewTable(extension.WithTableCellAlignMethod(extension.TableCellAlignNone)), extension.Strikethrough, extension.Linkify))
})

// markdown renders a bundle's description. Nothing in the result loads or runs anything: a picture becomes its
// alternative text, and so does a link that leads anywhere but to a site or a mailbox.
func markdown(description string) template.HTML {
	if len(description) > longestMarkdown {
		description = strings.ToValidUTF8(description[:longestMarkdown], "") + "…"
	}
	source := []byte(description)
	document := converter().Parser().Parse(text.NewReader(source))
	var plain []ast.Node
	_ = ast.Walk(document, func(node ast.Node, entering bool) (ast.WalkStatus, error) { // this walker returns no error
		if !entering {
			return ast.WalkContinue, nil
		}
		switch node := node.(type) {
		case *ast.Heading:
			node.Level = min(node.Level+1, 6) // the page has the first
		case *ast.Image:
			plain = append(plain, node)
		case *ast.Link:
			if !isOutsideLink(string(node.Destination)) {
				plain = append(plain, node)
			}
		case *ast.AutoLink:
			if node.AutoLinkType != ast.AutoLinkEmail && !isOutsideLink(string(node.URL(source))) {
				node.AppendChild(node, ast.NewString(node.Label(source)))
				plain = append(plain, node)
			}
		}
		return ast.WalkContinue, nil
	})
	for _, node := range plain {
		for child := node.FirstChild(); child != nil; child = node.FirstChild() {
			node.Parent().InsertBefore(node.Parent(), node, child)
		}
		node.Parent().RemoveChild(node.Parent(), node)
	}
	var html bytes.Buffer
	_ = converter().Renderer().Render(&html, source, document) // a buffer takes all
	return template.HTML(html.String())                        //nolint:gosec // the renderer has escaped it
}

func isOutsideLink(address string) bool {
	u, err := url.Parse(address)
	return err == nil && (u.Scheme == "mailto" || (u.Scheme == "https" || u.Scheme == "http") && u.Host != "")
}

package manifest

import (
	"errors"
	"fmt"
	"io"
	"iter"
)

var (
	errDocumentTooLarge = fmt.Errorf("a document is larger than the limit of %d MiB", MaxDocumentSize>>20)
	errTooDeep          = fmt.Errorf("the nesting is deeper than the limit of %d levels", MaxDepth)
	errTooManyValues    = fmt.Errorf("a document has more than the limit of %d keys and values", MaxValues)
)

// A parser returns the tree of its next document, or io.EOF. Its other errors are of type *Error.
type parser interface{ next() (node, error) }

func documents(name string, text []byte) iter.Seq2[Document, error] {
	return func(yield func(Document, error) bool) {
		for p := parserFor(name, text); ; {
			switch root, err := p.next(); {
			case errors.Is(err, io.EOF):
				return
			case err != nil:
				yield(Document{}, err)
				return
			case root.form != nullForm && !yield(Document{name, &root}, nil):
				return
			}
		}
	}
}

func parserFor(name string, text []byte) parser {
	if p := newJSONParser(name, text); p != nil {
		return p
	}
	return newBlockParser(name, text)
}

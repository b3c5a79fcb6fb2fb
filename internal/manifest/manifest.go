// Package manifest reads the YAML and JSON that users write. It is the only package that does.
//
// A file gives the same documents whether it is YAML or a stream of JSON values, UTF-8 or UTF-16, with or without
// a byte-order mark, CRLF, empty documents, anchors and merge keys. Where a key is repeated the last one counts,
// as with kubectl. Where the Go type asks for text, an unquoted 1.10 stays "1.10".
// Every fault is an [*Error], which names the file and, where there is one, the line.
package manifest

import (
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"path"
	"strings"
)

// Input past these limits is refused. Each is many times what published bundles and catalogs need.
const (
	// MaxFileSize bounds a file, in bytes.
	MaxFileSize = 256 << 20
	// MaxDocumentSize bounds one document of a file, in bytes.
	MaxDocumentSize = 32 << 20
	// MaxValues bounds the keys and values of one document.
	MaxValues = 1_000_000
	// MaxDepth bounds the nesting of mappings and lists.
	MaxDepth = 200
	// MaxAliasExpansion bounds what aliases may add to one document, in bytes.
	MaxAliasExpansion = 8 << 20
	// maxAliasGrowth bounds the keys and values that aliases add for each that is written, as with kubectl.
	maxAliasGrowth = 100
	// maxKeptValues bounds the keys and values of a file whose documents are all kept.
	maxKeptValues = 4 * MaxValues
)

// An Error is a fault in a file.
type Error struct {
	File string
	// Line counts from 1. It is 0 for a fault of the whole file.
	Line int
	Err  error
}

// Error returns "file:line: cause".
func (e *Error) Error() string {
	if e.Line == 0 {
		return fmt.Sprintf("%s: %v", e.File, e.Err)
	}
	return fmt.Sprintf("%s:%d: %v", e.File, e.Line, e.Err)
}

// Unwrap returns the cause.
func (e *Error) Unwrap() error { return e.Err }

// FileError returns err as a fault of the named file, without the operation and path that package fs puts before it.
func FileError(name string, err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return &Error{File: name, Err: err}
}

// HasExtension reports whether a file's name says that it holds YAML or JSON.
func HasExtension(name string) bool {
	extension := strings.ToLower(path.Ext(name))
	return extension == ".yaml" || extension == ".yml" || extension == ".json"
}

// Read returns the documents of a file, leaving out empty ones.
func Read(fsys fs.FS, name string) ([]Document, error) {
	text, err := ReadText(fsys, name)
	if err != nil {
		return nil, err
	}
	return collect(documents(name, text))
}

// Parse is [Read] for data that is already in memory. The name stands for the file in errors.
// The documents share the data, which must not change while they are used.
func Parse(name string, data []byte) ([]Document, error) {
	text, err := toUTF8(name, data)
	if err != nil {
		return nil, err
	}
	return collect(documents(name, text))
}

// Stream is [Read] for large files: it parses one document at a time. An error ends the sequence.
func Stream(fsys fs.FS, name string) iter.Seq2[Document, error] {
	text, err := ReadText(fsys, name)
	if err != nil {
		return func(yield func(Document, error) bool) { yield(Document{}, err) }
	}
	return documents(name, text)
}

func collect(stream iter.Seq2[Document, error]) ([]Document, error) {
	var all []Document
	values := 0
	for document, err := range stream {
		if err != nil {
			return nil, err
		} else if values += document.node.count(); values > maxKeptValues {
			return nil, FileError(document.file, fmt.Errorf("the file has more than the limit of %d keys and values", maxKeptValues))
		}
		all = append(all, document)
	}
	return all, nil
}

// A Document is one value of a file, or a part of one. The zero Document is empty.
type Document struct {
	file string
	node *node
}

// Errorf returns an [*Error] at the line where the document starts.
func (d Document) Errorf(format string, args ...any) error {
	e := &Error{File: d.file, Err: fmt.Errorf(format, args...)}
	if d.node != nil {
		e.Line = int(d.node.line)
	}
	return e
}

// Empty reports whether the document is absent or null.
func (d Document) Empty() bool { return d.node == nil || d.node.form == nullForm }

// Field returns the value of a key. It is empty if the document is no mapping or lacks the key.
func (d Document) Field(key string) Document {
	for i := 0; d.node != nil && d.node.form == mappingForm && i < len(d.node.parts); i += 2 {
		if string(d.node.parts[i].text) == key {
			return Document{d.file, &d.node.parts[i+1]}
		}
	}
	return Document{file: d.file}
}

// Text returns a scalar as it was written, and "" for anything else.
func (d Document) Text() string {
	if d.Empty() {
		return ""
	}
	return string(d.node.text)
}

// Items returns the items of a list. An empty document has none, and anything else is an error.
func (d Document) Items() ([]Document, error) {
	if d.Empty() {
		return nil, nil
	}
	if d.node.form != listForm {
		return nil, d.Errorf("expected a list, found %s", d.node.describe())
	}
	items := make([]Document, len(d.node.parts))
	for i := range items {
		items[i] = Document{d.file, &d.node.parts[i]}
	}
	return items, nil
}

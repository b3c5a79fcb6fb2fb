package manifest

import (
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// RefuseUnknown returns an error for the first field of the document that the type of shape lacks, or that is given twice.
// Keys that start with $, which steer a strategic merge patch, are let through.
func (d Document) RefuseUnknown(shape any) error {
	if d.Empty() {
		return nil
	}
	e := encoder{file: d.file}
	return e.refuseUnknown(nil, d.node, shapeOf(shape))
}

func (e *encoder) refuseUnknown(_, n *node, want *shape) error {
	if want == nil || want.custom || want.form != n.form {
		return nil
	}
	for i := 0; n.form == mappingForm && i < len(n.parts); i += 2 {
		key := &n.parts[i]
		if key.again != 0 {
			return e.fault(key.again, fmt.Errorf("%q is given twice, and the first would be ignored: put the two together", key.text))
		}
		if _, known := want.fields[string(key.text)]; want.fields != nil && !known && !strings.HasPrefix(string(key.text), "$") {
			return e.fault(key.line, fmt.Errorf("unknown field %q; the fields here are %s", key.text, strings.Join(slices.Sorted(maps.Keys(want.fields)), ", ")))
		}
	}
	return e.eachPart(n, want, e.refuseUnknown)
}

// RefuseLoose returns an error for the first value that a program without this package's leniency could not decode
// into the type of shape: one of the wrong type, such as an unquoted 1.10 where text belongs.
func (d Document) RefuseLoose(shape any) error {
	if d.Empty() {
		return nil
	}
	e := encoder{file: d.file}
	return e.refuseLoose(nil, d.node, shapeOf(shape))
}

func (e *encoder) refuseLoose(_, n *node, want *shape) error {
	e.out = e.out[:0]
	switch {
	case want == nil && n.form == numberForm:
		return e.number(n)
	case want == nil, n.form == nullForm:
	case want.custom, want.form == numberForm && n.form == numberForm:
		return e.custom(n, want, false)
	case want.form == textForm && n.form != textForm && n.isScalar():
		return e.fault(n.line, errors.New("must be text: put it in quotes"))
	case want.form != n.form:
		return e.mismatch(n, want)
	case want.isBase64():
		var err error
		if e.out, err = base64.StdEncoding.AppendDecode(e.out, n.text); err != nil {
			return e.fault(n.line, err)
		}
	}
	return e.eachPart(n, want, e.refuseLoose)
}

var (
	endsInZero  = regexp.MustCompile(`^\d+\.(\d*)0$`)
	versionsKey = regexp.MustCompile(`(?i)version$|tag$`)
)

// ShortenedVersions returns a fault for each number that looks like a version, and that a reader with no type to go by
// takes for another: 1.10 for 1.1.
func (d Document) ShortenedVersions() (faults []error) {
	e := encoder{file: d.file}
	var visit func(key, n *node, _ *shape) error
	visit = func(key, n *node, _ *shape) error {
		if match := endsInZero.FindSubmatch(n.text); n.form == numberForm && match != nil && (len(match[1]) > 0 || key != nil && versionsKey.Match(key.text)) {
			faults = append(faults, e.fault(n.line, fmt.Errorf("%s is read as the number %s; put it in quotes if it is a version", n.text, strings.TrimSuffix(strings.TrimRight(string(n.text), "0"), "."))))
		}
		return e.eachPart(n, nil, visit)
	}
	if !d.Empty() {
		_ = visit(nil, d.node, nil) // it never fails
	}
	return faults
}

package backup

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"filippo.io/age"
)

// ErrUndecryptable is returned for a file that none of the keys opens, or that was changed or cut after it was encrypted.
var ErrUndecryptable = errors.New("cannot be decrypted")

const ageHeader = "age-encryption.org/"

// Encrypted is a [Repository] whose new files are in the format of age (https://age-encryption.org), so that
// "age --decrypt" opens them. A file that was stored in the clear is read as it is.
type Encrypted struct {
	wrapped
	recipients []age.Recipient
	identities []age.Identity
}

// wrapped lends Encrypted its methods, and no field that could be set.
type wrapped = Repository

// Encrypt wraps a repository. Keys is the text of a file such as age-keygen writes: a key on each line, and comments
// after "#". A file is encrypted to every key. A secret key ("AGE-SECRET-KEY-...") also decrypts;
// with only public ones ("age1..."), backups can be taken but not restored.
func Encrypt(r Repository, keys string) (*Encrypted, error) {
	e := &Encrypted{wrapped: r}
	keys = strings.NewReplacer("\ufeff", "", "\r\n", "\n", "\r", "\n").Replace(keys)
	for i, line := range strings.Split(keys, "\n") {
		key, _, _ := strings.Cut(line, "#")
		if key = strings.TrimSpace(key); key != "" && !e.add(key) {
			// The parser's error could quote a secret.
			return nil, fmt.Errorf("line %d of the encryption keys is not a key of age: make one with age-keygen", i+1)
		}
	}
	if len(e.recipients) == 0 {
		return nil, errors.New("the encryption keys hold no key: make one with age-keygen")
	}
	if _, err := age.Encrypt(io.Discard, e.recipients...); err != nil {
		return nil, fmt.Errorf("the encryption keys cannot be used together: %w", err)
	}
	return e, nil
}

func (e *Encrypted) add(key string) bool {
	if identity, err := age.ParseX25519Identity(key); err == nil {
		e.identities, e.recipients = append(e.identities, identity), append(e.recipients, identity.Recipient())
		return true
	}
	if identity, err := age.ParseHybridIdentity(key); err == nil {
		e.identities, e.recipients = append(e.identities, identity), append(e.recipients, identity.Recipient())
		return true
	}
	recipients, err := age.ParseRecipients(strings.NewReader(key)) //nolint:staticcheck // Whether a key is post-quantum is the user's choice.
	e.recipients = append(e.recipients, recipients...)
	return err == nil
}

// Put implements [Repository].
func (e *Encrypted) Put(ctx context.Context, name string, r io.Reader) error {
	sealed, err := age.EncryptReader(r, e.recipients...)
	if err != nil {
		return fmt.Errorf("encrypt %s: %w", name, err)
	}
	return e.wrapped.Put(ctx, name, sealed)
}

// Open implements [Repository]. Both it and the reader may return [ErrUndecryptable].
func (e *Encrypted) Open(ctx context.Context, name string) (io.ReadCloser, error) {
	file, err := e.wrapped.Open(ctx, name)
	if err != nil {
		return nil, err
	}
	d := &decrypting{Closer: file, name: name, stored: watchedReader{r: file}}
	if d.plain, err = e.decrypt(bufio.NewReader(&d.stored)); err != nil {
		return nil, errors.Join(d.blame(err), file.Close())
	}
	return d, nil
}

func (e *Encrypted) decrypt(stored *bufio.Reader) (io.Reader, error) {
	switch start, err := stored.Peek(len(ageHeader)); {
	case err != nil && !errors.Is(err, io.EOF):
		return nil, err
	case string(start) != ageHeader:
		return stored, nil
	case len(e.identities) == 0:
		return nil, errors.New("only public keys are given: add the secret key")
	}
	plain, err := age.Decrypt(stored, e.identities...)
	if _, wrong := errors.AsType[*age.NoIdentityMatchError](err); wrong {
		return nil, errors.New("it was encrypted to another key")
	}
	return plain, err
}

type decrypting struct {
	io.Closer
	name   string
	stored watchedReader
	plain  io.Reader
}

func (d *decrypting) Read(p []byte) (int, error) {
	n, err := d.plain.Read(p)
	if err != nil && err != io.EOF { //nolint:errorlint // An error that wraps EOF is a file that was cut.
		err = d.blame(err)
	}
	return n, err
}

// blame tells a file that is bad from one that could not be fetched, which is worth another try.
func (d *decrypting) blame(err error) error {
	if d.stored.failure != nil {
		return d.stored.failure
	}
	return fmt.Errorf("%s %w: %s", d.name, ErrUndecryptable, err.Error())
}

type watchedReader struct {
	r       io.Reader
	failure error
}

func (w *watchedReader) Read(p []byte) (int, error) {
	n, err := w.r.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		w.failure = err
	}
	return n, err
}

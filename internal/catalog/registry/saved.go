package registry

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/gob"
	"errors"
	"io"
	"os"
	"path/filepath"
	"time"

	"google.golang.org/protobuf/proto"
)

// A saved spool lets the next start read only what has changed. After its records it has a list of them, and a trailer
// that locates the list. It only saves time, so every failure counts as an empty one.
const (
	savedSuffix = ".served"
	// One that has not been used for savedLifetime is deleted, and so is one that was left unfinished.
	savedLifetime, unfinishedLifetime = 30 * 24 * time.Hour, time.Hour
)

type savedRecord struct {
	Package, Name, Stamp, About string
	Whole                       extent
	Facts                       []byte
}

type trailer struct {
	Length uint32
	Digest [sha256.Size]byte
}

func (s *snapshot) save() {
	if s.spool.keptAs == "" {
		return
	}
	var saved []savedRecord
	for key, r := range s.records {
		facts, _ := proto.Marshal(r.facts) // it is a part of what has been marshalled
		saved = append(saved, savedRecord{key.pkg, key.name, r.stamp, r.about, r.whole, facts})
	}
	var list bytes.Buffer
	err := gob.NewEncoder(&list).Encode(saved)
	err = errors.Join(err, binary.Write(&list, binary.BigEndian, trailer{uint32(list.Len()), sha256.Sum256(list.Bytes())}))
	if _, errWrite := s.spool.file.WriteAt(list.Bytes(), s.spool.size); err == nil && errWrite == nil {
		_ = os.Rename(s.spool.file.Name(), s.spool.keptAs)
	}
	dir := filepath.Dir(s.spool.keptAs)
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		for pattern, lifetime := range map[string]time.Duration{"*" + savedSuffix: savedLifetime, "*" + savedSuffix + ".*": unfinishedLifetime} {
			matches, _ := filepath.Match(pattern, entry.Name())
			if info, err := entry.Info(); matches && err == nil && time.Since(info.ModTime()) > lifetime {
				_ = os.Remove(filepath.Join(dir, entry.Name()))
			}
		}
	}
}

// loadSaved returns a snapshot that has only records, or nil.
func loadSaved(path string) *snapshot {
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	s := &snapshot{spool: &spool{file: file, keptAs: path}, records: map[releaseKey]*record{}}
	if s.readList() != nil {
		s.spool.close()
		return nil
	}
	_ = os.Chtimes(path, time.Time{}, time.Now())
	return s
}

func (s *snapshot) readList() error {
	var t trailer
	end, err := s.spool.file.Seek(-int64(binary.Size(t)), io.SeekEnd)
	if err != nil || binary.Read(s.spool.file, binary.BigEndian, &t) != nil || int64(t.Length) > end {
		return errors.New("it has no trailer")
	}
	list, err := s.spool.read(extent{end - int64(t.Length), int(t.Length), t.Digest})
	var saved []savedRecord
	if err == nil {
		err = gob.NewDecoder(bytes.NewReader(list)).Decode(&saved)
	}
	for _, r := range saved {
		facts := new(Bundle)
		err = errors.Join(err, proto.Unmarshal(r.Facts, facts))
		s.records[releaseKey{r.Package, r.Name}] = &record{whole: r.Whole, facts: facts, stamp: r.Stamp, about: r.About}
	}
	return err
}

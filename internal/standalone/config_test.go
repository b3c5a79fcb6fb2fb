package standalone

import (
	"context"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"filippo.io/age"

	"github.com/operon-dev/operon/etcd"
	"github.com/operon-dev/operon/etcd/backup/s3"
	"github.com/operon-dev/operon/instance/ssh"
)

func write(t *testing.T, dir, name, content string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, []byte(content), 0o700); err != nil {
		t.Fatal(err)
	}
	return path
}

const fullFile = `name: db
size: 1
folder: state
port: 4000
etcd: {command: bin/etcd, version: v3.6.11}
settings:
  quota: 1.5GiB
  compactAfter: never
  defragmentAt: 1000000
  heartbeat: 50ms
  electionTimeout: 1s
  logLevel: warn
  metrics: yes
  flags: {max-txn-ops: 1000}
tls: {names: [db.example], rotation: 2030.10, grace: &short 10m}
backups:
  s3: {endpoint: "https://127.0.0.1:1", region: here, bucket: backups, prefix: db, accessKeyIDFile: id, secretAccessKeyFile: secret}
  encryptionKeyFile: age.key
  schedule: "@daily"
  keep: 7
  maxAge: 30d
recovery: {replaceAfter: *short, fromSurvivor: true, fromBackup: true, after: 1h, assumeStopped: [db-1], awaitRestore: true, discardReplaced: true}
hosts:
- {address: "10.0.0.1:22", name: a, user: me, keys: [key], advertise: a.example, listen: 10.0.0.1}
- {<<: {draining: false}, address: 10.0.0.2, draining: true}
ssh: {user: etcd, keyFiles: [id_ed25519], knownHostsFile: /known, timeout: 2s}
`

func TestEveryFieldArrivesHoweverTheFileIsSaved(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "mes données")
	if err := os.Mkdir(dir, 0o700); err != nil {
		t.Fatal(err)
	}
	identity, err := age.GenerateHybridIdentity()
	if err != nil {
		t.Fatal(err)
	}
	write(t, dir, "age.key", identity.String())
	write(t, dir, "id", "\ufeffID\r\n")
	write(t, dir, "secret", "SECRET\n")
	want := &Config{
		path: filepath.Join(dir, "etcd.yaml"),
		spec: etcd.Spec{
			Name: "db", Size: 1, Server: etcd.Server{Command: []string{"bin/etcd"}, Version: "3.6.11"},
			Settings: etcd.Settings{
				Quota: 3 << 29, CompactAfter: -1, DefragmentAt: 1e6, Heartbeat: 50 * time.Millisecond, ElectionTimeout: time.Second,
				LogLevel: "warn", Metrics: true, Flags: map[string]string{"max-txn-ops": "1000"},
			},
			TLS:     etcd.TLS{Names: []string{"db.example"}, Rotation: "2030.10", Grace: 10 * time.Minute},
			Backups: etcd.BackupPolicy{Schedule: "@daily", Keep: 7, MaxAge: 720 * time.Hour},
			Recovery: etcd.Recovery{
				ReplaceAfter: 10 * time.Minute, FromSurvivor: true, FromBackup: true, After: time.Hour,
				AssumeStopped: []string{"db-1"}, AwaitRestore: true, DiscardReplaced: true,
			},
		},
		place: place{
			folder: folder(filepath.Join(dir, "state")),
			ssh: ssh.Config{
				Hosts: []ssh.Host{
					{Address: "10.0.0.1:22", Name: "a", User: "me", Keys: []string{"key"}, Advertise: "a.example", Listen: "10.0.0.1"},
					{Address: "10.0.0.2", Draining: true},
				},
				Dir: "operon/etcd/db", User: "etcd", KeyFiles: []string{filepath.Join(dir, "id_ed25519")}, KnownHostsFile: "/known",
				FirstPort: 4000, Timeout: 2 * time.Second,
			},
			s3:             s3.Config{Endpoint: "https://127.0.0.1:1", Region: "here", Bucket: "backups", Prefix: "db", AccessKeyID: "ID", SecretAccessKey: "SECRET"},
			encryptionKeys: identity.String(),
		},
	}
	wide := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(fullFile)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	for form, text := range map[string]string{
		"plain":           fullFile,
		"BOM and CRLF":    "\ufeff" + strings.ReplaceAll(fullFile, "\n", "\r\n"),
		"UTF-16":          string(wide),
		"empty documents": "---\n# db\n---\n" + fullFile + "---\n",
	} {
		if got, err := Load(write(t, dir, "etcd.yaml", text)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got\n%+v, %v; want\n%+v", form, got, err, want)
		}
	}
}

func TestJSONMeansWhatYAMLDoes(t *testing.T) {
	dir := t.TempDir()
	want, err := Load(write(t, dir, "etcd.yml", "name: db\nsettings: {quota: 2000000, compactAfter: never}\ntls: {rotation: 1.10}"))
	if err != nil {
		t.Fatal(err)
	}
	want.path = write(t, dir, "etcd.json", `{"name": "db", "settings": {"quota": 2000000, "compactAfter": "never"}, "tls": {"rotation": 1.10}}`)
	if got, err := Load(want.path); err != nil || !reflect.DeepEqual(got, want) || got.spec.TLS.Rotation != "1.10" {
		t.Errorf("got\n%+v, %v; want\n%+v", got, err, want)
	}
}

func TestFaultsNameTheirPlace(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, "junk", "hunter2")
	write(t, dir, "blank", "\n")
	write(t, dir, "large", strings.Repeat("a", maxFileSize+1))
	write(t, dir, "other", "#!/bin/sh\necho hello\n")
	write(t, dir, "old", "#!/bin/sh\necho etcd Version: 3.4.23\n")
	write(t, dir, "etcd", "#!/bin/sh\necho etcd Version: 3.6.11\n")
	for text, want := range map[string]string{
		"# nothing":             ": the file is empty",
		"- name: db":            ":1: expected a mapping",
		"name: a\n---\nname: b": ":3: a second document",
		"size: 3":               ":1: name: the cluster needs one",
		"name: ../DB":           `:1: name "../DB" cannot`,
		"name: db\nsize: 0":     ":2: size 0 is out of range",
		"name: db\nsize: three": ":2: size: expected a number",
		"name: db\nSize: 1":     `:2: unknown field "Size"`,
		"name: db\nbackups: {keep: 1}\nbackups: {}":      `:3: "backups" is given twice`,
		"name: db\nsettings:\n  flags: {a: 1, a: 2}":     `:3: settings.flags: "a" is given twice`,
		"name: db\nport: 70000":                          ":2: port: 70000 is out of range",
		"name: db\naddress: here":                        ":2: address: ",
		"name: db\nfolder: junk":                         ":2: folder: ",
		"name: db\n#" + strings.Repeat(" ", maxFileSize): ": the file is larger",

		"name: db\nsettings:\n  quota: 1,5GiB":           ":3: settings.quota: ",
		"name: db\nsettings:\n  heartbeat: 100":          "with its unit",
		"name: db\nsettings:\n  compactAfter: -1h":       "or say never",
		"name: db\nsettings:\n  flags: {data-dir: /}":    `:3: settings: flag "data-dir" is refused`,
		"name: db\nbackups:\n  schedule: often":          ":3: backups",
		"name: db\nbackups:\n  folder: db/members/db-1":  ":3: backups.folder: it is among the members' data",
		"name: db\nbackups:\n  folder: b\n  s3: {}":      ":3: backups.folder: backups go to a folder or to s3",
		"name: db\nbackups:\n  encryptionKeyFile: junk":  ":3: backups.encryptionKeyFile: line 1",
		"name: db\nbackups:\n  encryptionKeyFile: blank": "blank is empty",
		"name: db\ntls:\n  peer:\n    keyFile: missing":  ":4: tls.peer.keyFile: " + dir + "/missing: no such file",
		"name: db\ntls:\n  peer:\n    keyFile: large":    "large: the file is larger",
		"name: db\nadopt: {endpoints: []}":               ":2: adopt.endpoints",
		"name: db\nssh: {user: me}":                      ":2: ssh: there are no hosts",
		"name: db\nhosts: [{address: a}]":                ":2: hosts: 3 members need as many hosts",

		"name: db\nbackups: {s3: {secretAccessKeyFile: hunter2}}":          ":2: backups.s3.secretAccessKeyFile: the file cannot be read",
		"name: db\nbackups: {encryptionKeyFile: AGE-SECRET-KEY-1hunter2}":  "not what it holds",
		"name: db\ntls: {peer: {keyFile: -----BEGIN PRIVATE KEY hunter2}}": "not what it holds",

		"name: db\netcd: {command: ./missing}":                                      ": etcd.command: ",
		"name: db\netcd: {command: ./etcd serve}":                                   "to give arguments, write a list",
		"name: db\netcd: {command: ./etcd}\ntls: {peerAuthority: {certFile: junk}}": ": tls.peerAuthority",
		"name: db\netcd: {command: ./other}":                                        "is not an etcd server",
		"name: db\netcd: {command: ./old}":                                          `version "3.4.23"`,
		"name: db\netcd: {command: ./etcd, version: 3.7.4}":                         "etcd.version is 3.7.4, but " + dir + "/etcd is 3.6.11",
	} {
		path := write(t, dir, "etcd.yaml", text)
		c, err := Load(path)
		if err == nil && strings.Contains(text, "command") {
			// A run that is not refused ends at its first word.
			ctx, cancel := context.WithCancel(t.Context())
			err = c.Run(ctx, func(string) { cancel() }, nil)
			cancel()
		}
		if err == nil || !strings.HasPrefix(err.Error(), path) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("for %.80q got %v, want %q and no secret", text, err, want)
		}
	}
}

func TestProgramThatIsReplacedIsAskedAgain(t *testing.T) {
	dir, known := t.TempDir(), versions{}
	c, err := Load(write(t, dir, "etcd.yaml", "name: db\netcd: {command: [./my etcd, serve]}"))
	if err != nil {
		t.Fatal(err)
	}
	for _, version := range []string{"3.6.11", "3.7.4"} {
		program := write(t, dir, "my etcd", "#!/bin/sh\n[ \"$*\" = 'serve --version' ] && echo etcd Version: "+version+"\n")
		spec, err := known.complete(t.Context(), c)
		if want := (etcd.Server{Command: []string{program, "serve"}, Version: version}); err != nil || !reflect.DeepEqual(spec.Server, want) {
			t.Errorf("got %+v, %v; want %+v", spec.Server, err, want)
		}
	}
}

func TestEditCannotLookForTheMembersElsewhere(t *testing.T) {
	dir := t.TempDir()
	const hosts = "folder: .\nsize: 1\nhosts: [{address: a}]\n"
	c, err := Load(write(t, dir, "etcd.yaml", hosts+"name: db"))
	if err == nil {
		err = c.keepPlacement(t.Context())
	}
	if err != nil {
		t.Fatal(err)
	}
	write(t, dir, "record.json", "{}")
	for text, want := range map[string]string{
		"folder: .\nname: db":                  "cannot move to be on this machine",
		hosts + "name: db\nssh: {folder: new}": "cannot move to be on hosts, in new",
		hosts + "name: new":                    "cannot be renamed",
	} {
		c, err := Load(write(t, dir, "etcd.yaml", text))
		if err == nil {
			_, err = c.open()
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("for %q got %v, want %q", text, err, want)
		}
	}
}

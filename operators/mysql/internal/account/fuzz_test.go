package account

import (
	"reflect"
	"testing"
)

// A grant is read as it was written, whatever the names hold. Each is also tried as a row of its own.
func FuzzParseRights(f *testing.F) {
	f.Add("shop", "", "app", true)
	f.Add("a`.* TO `b", "*", "c` WITH GRANT OPTION", false)
	f.Add("GRANT SELECT (`a`), INSERT ON `db`.`t` TO 'app'@'%'", "'\n", "`", false)
	f.Fuzz(func(t *testing.T, database, table, user string, withOption bool) {
		on := scope{database: database, name: table}
		row := grant(ID{user, "%"}, on, []string{"INSERT", "SELECT"}, withOption).SQL
		want := Rights{held: map[scope]privileges{on: {"INSERT": withOption, "SELECT": withOption}}}
		if got, err := mySQL.ParseRights([]string{row}); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s gave %+v, %v", row, got, err)
		}
		if got, err := mariaDB.ParseRights([]string{database}); err != nil && !reflect.DeepEqual(got, Rights{}) {
			t.Errorf("a row that is refused gave %+v", got)
		}
	})
}

// A stored hash takes its own password, and neither another nor its own once it is cut.
func FuzzSHA2Hash(f *testing.F) {
	f.Add("sesame", []byte("twenty bytes of salt"), uint8(0))
	f.Add("", []byte("$\x00"), uint8(26))
	f.Fuzz(func(t *testing.T, password string, seed []byte, cut uint8) {
		password = password[:min(len(password), 256)]
		salt := make([]byte, 20)
		copy(salt, seed)
		hash := "$A$001$" + string(salt) + shaCrypt([]byte(password), salt, 1000)
		if !sha2Accepts(hash, Password(password)) || sha2Accepts(hash, Password(password+"x")) || sha2Accepts(hash[:int(cut)%len(hash)], Password(password)) {
			t.Errorf("%q is misjudged", hash)
		}
	})
}

package server

import (
	"database/sql/driver"
	"os"
	"testing"

	"github.com/operon-dev/operon/operators/mysql/internal/account"
)

// The sample is what a mark adds to an account's attributes on MySQL, and to its Priv on MariaDB.
// The second account is a draft, which its name alone marks.
func TestOpensFormat1Mark(t *testing.T) {
	sample, err := os.ReadFile("testdata/format-1/mark.json")
	if err != nil {
		t.Fatal(err)
	}
	owner := account.Mark{Version: 1, UID: "6f1c2a34-5b6d-4e7f-8a9b-0c1d2e3f4a5b", Name: "shop/app"}
	s := sessionWith(t, []driver.Value{"app", "%", "", sample}, []driver.Value{"operon-draft-" + owner.UID, "%", "", "{}"})
	accounts, err := s.Observe(t.Context(), "app", owner)
	if err != nil || len(accounts) != 2 || accounts[0].Owner != owner {
		t.Fatalf("got %+v, %v", accounts, err)
	}
	if drops, err := s.PlanRemoval(owner, false, accounts); err != nil || len(drops) != 2 {
		t.Errorf("its owner would %v, %v", drops, err)
	}
}

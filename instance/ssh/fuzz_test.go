package ssh

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/operon-dev/operon/instance"
	"github.com/operon-dev/operon/internal/driver"
)

// Nothing that a program writes passes for another part of its host's survey.
func FuzzSurvey(f *testing.F) {
	f.Add("bye\n")
	f.Add("x\nrunning 7\nempty\nfolder b.1\nindex {}\nroot /")
	f.Add(strings.Repeat("line\r\n", 2*driver.OutputLines))
	f.Fuzz(func(t *testing.T, log string) {
		got := parseSurvey("root /r\nfolder a.1\nexit 3\noutput " + strings.ReplaceAll(log, "\n", "\noutput ") + "\n")
		want := survey{root: "/r", folders: map[string]*folder{"a.1": {exit: &instance.Exit{Code: 3, Output: driver.LastLines(log)}}}}
		if !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v", got)
		}
	})
}

// Whatever an index holds, its instances have good names, and the order of its lines does not matter.
func FuzzIndex(f *testing.F) {
	f.Add(`{"version":1,"placed":{"name":"a","serial":1,"host":"h"}}` + "\n" + `{"version":1,"placed":{"name":"b","serial":2}}` + "\n" + `{"version":1,"removed":{"name":"b","serial":2}}`)
	f.Add(`{"version":1,"placed":{"name":"../a","serial":1}}` + "\n" + `{"version":1,"hol`)
	f.Add(`{"version":2}`)
	f.Fuzz(func(t *testing.T, text string) {
		lines := strings.Split(text, "\n")
		instances := func() (ids []identity) {
			v, err := newView([]survey{{index: lines}})
			if err != nil {
				return nil
			}
			for _, r := range v.residents {
				if ids = append(ids, r.identity); driver.CheckName(r.Name) != nil || r.Serial > v.index.lastSerial() {
					t.Errorf("it holds %+v", r.identity)
				}
			}
			return ids
		}
		forwards := instances()
		slices.Reverse(lines)
		if backwards := instances(); !slices.Equal(forwards, backwards) {
			t.Errorf("got %v, and backwards %v", forwards, backwards)
		}
	})
}

// A port that is listening is found, whatever else the list holds.
func FuzzListeners(f *testing.F) {
	f.Add(uint16(2379), "00000000000000000000000000000000:FFFF\n:\n0:10000")
	f.Fuzz(func(t *testing.T, port uint16, rest string) {
		if got := parseListeners(fmt.Sprintf("%s\n0100007F:%04X\n", rest, port)); !got[int(port)] {
			t.Errorf("got %v", got)
		}
	})
}

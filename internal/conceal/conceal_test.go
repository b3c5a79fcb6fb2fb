package conceal

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

func fieldsOf(t *testing.T, text string) (fields map[string]any) {
	t.Helper()
	if err := yaml.Unmarshal([]byte(text), &fields); err != nil {
		t.Fatal(err)
	}
	return fields
}

func TestSecretsAreHiddenWhereverTheyLie(t *testing.T) {
	secret := &unstructured.Unstructured{Object: fieldsOf(t, "{kind: Secret, stringData: {file: 'seed = sesame-one'}, data: {key: c2VzYW1lLXR3bw==}}")}
	for _, text := range []string{
		"values: {innocent: sesame-one}",
		"values: {note: 'it is sesame-two, they say'}",
		"values: {db: {password: sesame}}",
		"values: {credentials: {user: {first: sesame}}}",
		"values: {url: 'postgres://app:sesame@db/app'}",
		`values: {file: "password: >-\n  sesame\n"}`,
		"values: {file: '<db><password>sesame</password></db>'}",
		"values: {args: [--api-key, sesame, --token=sesame]}",
		"values: {env: [{name: DB_PASSWORD, value: sesame}]}",
		`patches: [{target: {kind: Secret}, patch: '[{"op": "add", "path": "/data/x", "value": "sesame"}]'}]`,
		"patches: [{patch: '{unparsed: sesame'}]",
	} {
		spec := fieldsOf(t, text)
		secrets := Learn([]*unstructured.Unstructured{secret}, spec)
		if shown := fmt.Sprint(secrets.Spec(spec), secrets.Object(secret)); strings.Contains(shown, "sesame") || strings.Contains(shown, "c2VzYW1l") {
			t.Errorf("%s is shown as %s", text, shown)
		}
	}
}

func TestADiffStillShowsWhatChanges(t *testing.T) {
	spec := fieldsOf(t, "{apiKey: first-one, existingSecret: mine, password: first-one, patch: '{a: 1}', replicas: 2, token: second-one}")
	const want = "map[apiKey:(hidden 1) existingSecret:mine password:(hidden 1) patch:{a: 1} replicas:2 token:(hidden 2)]"
	if got := fmt.Sprint(Learn(nil, spec).Spec(spec)); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

// No text shows a Secret's value, whatever stands around it.
func FuzzSecrets(f *testing.F) {
	f.Add("it is ", "sesame", ", they say")
	f.Add("postgres://app:", "open/sesame", "@db")
	f.Add("token='a ", "aaaaaa", "aaa' -----BEGIN PRIVATE KEY-----")
	mark := regexp.MustCompile(`\(hidden \d+\)`)
	f.Fuzz(func(t *testing.T, before, secret, after string) {
		if len(secret) < leastLength {
			return
		}
		known := &unstructured.Unstructured{Object: map[string]any{"kind": "Secret", "stringData": map[string]any{"key": secret}}}
		object := &unstructured.Unstructured{Object: map[string]any{"note": before + secret + after}}
		shown := Learn([]*unstructured.Unstructured{known, object}).Object(object)["note"].(string)
		for _, piece := range mark.Split(shown, -1) {
			if strings.Contains(piece, secret) {
				t.Errorf("it is shown as %q", shown)
			}
		}
	})
}

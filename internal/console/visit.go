package console

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/timeline"
)

const (
	// liveHeader is on the requests with which a page brings itself up to date.
	liveHeader = "Operon-Live"
	// allNamespaces is the parameter ns for all of them. With none, the user's home counts.
	allNamespaces = "*"
	// mostNamespaces fit in a menu. With more, or no right to list them, the name is typed.
	mostNamespaces = 300
)

// A problem is a failure that the user can do something about.
type problem struct {
	status        int
	Title, Detail string
	Advice        string
}

func (p *problem) Error() string { return p.Detail }

var errNoPage = &problem{status: http.StatusNotFound, Title: "There is no such page", Advice: "Check the link, or start from the menu."}

func badRequest(format string, args ...any) error {
	return &problem{status: http.StatusBadRequest, Title: "That cannot be done", Detail: fmt.Sprintf(format, args...)}
}

// A visit is one request of a user who has been let in. Its exported fields and methods are for the templates.
type visit struct {
	*http.Request
	server *Server
	w      http.ResponseWriter
	user   *user
	c      *connection

	// Namespace is the one that is looked at, or empty for all.
	Namespace string
	// Zone is the browser's.
	Zone *time.Location

	Title string
	// Live is the pause between two updates in seconds, or zero for a page that must stay as it was read.
	Live int
	Page any
}

func (v *visit) begin() (err error) {
	v.Zone = time.UTC
	if cookie, err := v.Cookie("operon-zone"); err == nil {
		if zone, err := time.LoadLocation(cookie.Value); err == nil {
			v.Zone = zone
		}
	}
	if v.c, err = v.user.connect(v.Context(), v.server.Options); err != nil {
		return err
	}
	v.Namespace = v.c.home
	if err := v.ParseForm(); err != nil {
		return badRequest("the request cannot be read: %v", err)
	}
	switch chosen := strings.TrimSpace(v.URL.Query().Get("ns")); {
	case chosen == allNamespaces:
		v.Namespace = ""
	case chosen != "" && len(validation.IsDNS1123Label(chosen)) > 0:
		return badRequest("%q is not the name of a namespace, which has lower-case letters, digits and dashes", chosen)
	case chosen != "":
		v.Namespace = chosen
	}
	return nil
}

// NS is the parameter ns that keeps to the namespace.
func (v *visit) NS() string {
	if v.Namespace == "" && v.c != nil && v.c.home != "" {
		return allNamespaces
	}
	return v.Namespace
}

// Section is the item of the menu that the page belongs to.
func (v *visit) Section() string {
	first, _, _ := strings.Cut(strings.TrimPrefix(v.URL.Path, "/"), "/")
	return cmp.Or(map[string]string{"installed": first, "tasks": "installed", "instances": first, "objects": "instances", "timeline": first}[first], "catalog")
}

// Account says who the user is, and where.
func (v *visit) Account() (account struct {
	Name, Cluster        string
	SignedIn, Everywhere bool
},
) {
	account.Cluster, account.SignedIn = strings.TrimPrefix(v.server.Config.Host, "https://"), v.server.shared
	if v.c != nil {
		account.Name, account.Everywhere = v.c.name, v.c.everywhere
	}
	return account
}

// Namespaces returns those to choose from, or none if the name must be typed.
func (v *visit) Namespaces() (names []string) {
	list := &metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "NamespaceList"}}
	if v.c == nil || v.Header.Get(liveHeader) != "" || v.c.List(v.Context(), list, client.Limit(mostNamespaces)) != nil || list.Continue != "" {
		return nil
	}
	for _, namespace := range list.Items {
		names = append(names, namespace.Name)
	}
	if v.Namespace != "" && !slices.Contains(names, v.Namespace) {
		names = append(names, v.Namespace)
	}
	return names
}

// Param returns one of the URL's.
func (v *visit) Param(name string) string { return strings.TrimSpace(v.URL.Query().Get(name)) }

// number returns a parameter that counts from zero.
func (v *visit) number(name string) int {
	n, _ := strconv.Atoi(v.Param(name)) // anything else is zero
	return max(n, 0)
}

// With returns the page's link with some parameters replaced. They are names and values in turn.
func (v *visit) With(pairs ...any) string {
	values := v.URL.Query()
	setAll(values, pairs)
	return (&url.URL{Path: v.URL.Path, RawPath: v.URL.RawPath, RawQuery: values.Encode()}).String()
}

// Stamp writes a moment in the browser's zone.
func (v *visit) Stamp(at time.Time) string { return at.In(v.Zone).Format("Jan 2, 15:04:05") }

func (v *visit) show(template, title string, page any) error {
	v.Title, v.Page = title, page
	render(v.w, http.StatusOK, template, v)
	return nil
}

func (v *visit) redirect(to string) error {
	http.Redirect(v.w, v.Request, to, http.StatusSeeOther)
	return nil
}

func (v *visit) fail(err error) {
	if apierrors.IsUnauthorized(err) && v.server.door.expel(v.w, v.Request) {
		return
	}
	p := explain(err)
	if v.Title, v.Page, v.Live = p.Title, p, 0; v.Method == http.MethodGet && p.status != http.StatusBadRequest {
		v.Live = 5
	}
	render(v.w, p.status, "problem", v)
}

func explain(err error) *problem {
	if p, is := errors.AsType[*problem](err); is {
		return p
	}
	p := &problem{status: http.StatusBadGateway, Title: "The cluster gave no answer to that", Detail: err.Error(), Advice: "This page tries again by itself."}
	switch {
	case apierrors.IsForbidden(err):
		p.status, p.Title, p.Advice = http.StatusForbidden, "You may not see this", "Choose a namespace of yours at the top, or ask an administrator for the role view in this one."
	case apierrors.IsUnauthorized(err):
		p.status, p.Title, p.Advice = http.StatusUnauthorized, "The cluster refuses your credentials", "Renew those of your kubeconfig, and start the console again."
	case apierrors.IsNotFound(err):
		p.status, p.Title, p.Advice = http.StatusNotFound, "That is not there", "It may have been deleted, or be in another namespace."
	case apierrors.IsBadRequest(err):
		p.status, p.Title, p.Advice = http.StatusBadRequest, "That cannot be done", ""
	case errors.Is(err, timeline.ErrNotServed):
		p.status, p.Title = http.StatusServiceUnavailable, "There is no timeline"
	case meta.IsNoMatchError(err):
		p.status, p.Title, p.Advice = http.StatusNotFound, "The cluster does not serve that", "If it has no manager yet, 'operon setup' puts one there."
	}
	return p
}

// link returns a path with parameters, which are names and values in turn. An empty value is left out.
func link(path string, pairs ...any) string {
	values := url.Values{}
	if setAll(values, pairs); len(values) == 0 {
		return path
	}
	return path + "?" + values.Encode()
}

func setAll(values url.Values, pairs []any) {
	for pair := range slices.Chunk(pairs, 2) {
		name, value := fmt.Sprint(pair[0]), fmt.Sprint(pair[1])
		if values.Set(name, value); value == "" {
			values.Del(name)
		}
	}
}

// pathOf joins segments, whatever they hold.
func pathOf(segments ...string) (path string) {
	for _, segment := range segments {
		path += "/" + url.PathEscape(segment)
	}
	return path
}

// ownPath returns a link if it stays on this site, and otherwise the start page's.
func ownPath(to string) string {
	if !strings.HasPrefix(to, "/") || strings.HasPrefix(to, "//") || strings.ContainsFunc(to, func(c rune) bool { return c == '\\' || c < ' ' }) {
		return "/"
	}
	return to
}

func objectLink(o timeline.Object, action ...string) string {
	return link(pathOf(append([]string{"objects", o.GroupKind().String(), o.Name}, action...)...), "ns", o.Namespace)
}

func historyLink(o timeline.Object) string {
	return link("/timeline", "ns", o.Namespace, "object", o.Qualified())
}

package console

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/offer"
)

const cardsPerPage = 48

// A card is a package of a catalog, as the head of one of its channels describes it.
type card struct {
	Package, Catalog, CatalogNamespace string
	Name, Provider, Version, Summary   string
	Categories                         []string
	Deprecation                        string
	// InstalledIn names the namespaces from which it serves the one that is looked at.
	InstalledIn []string
	// words are all that it is found by, in lower case.
	words string
}

// channelOf returns the channel of a name, or else the default one.
func channelOf(p *offer.PackageStatus, name string) offer.Channel {
	for _, wanted := range []string{name, p.DefaultChannel} {
		if at := slices.IndexFunc(p.Channels, func(c offer.Channel) bool { return c.Name == wanted }); at >= 0 {
			return p.Channels[at]
		}
	}
	return offer.Channel{}
}

func cardOf(p *offer.PackageStatus, head offer.Description) card {
	const longestSummary = 240
	firstParagraph, _, _ := strings.Cut(strings.TrimSpace(head.Description), "\n\n")
	c := card{
		Package: p.PackageName, Catalog: p.CatalogSource, CatalogNamespace: p.CatalogSourceNamespace, Deprecation: p.Deprecation.Text(),
		Name: cmp.Or(head.DisplayName, p.PackageName), Provider: head.Provider.Name, Version: head.Version, Summary: cmp.Or(head.Annotations["description"], firstParagraph),
	}
	if len(c.Summary) > longestSummary {
		c.Summary = strings.ToValidUTF8(c.Summary[:longestSummary], "") + "…"
	}
	for category := range strings.SplitSeq(head.Annotations["categories"], ",") {
		if category = strings.TrimSpace(category); category != "" && !slices.Contains(c.Categories, category) {
			c.Categories = append(c.Categories, category)
		}
	}
	words := slices.Concat([]string{c.Package, c.Name, c.Provider, c.Summary}, c.Categories, head.Keywords)
	for _, crd := range head.CRDs.Owned {
		words = append(words, crd.Kind)
	}
	c.words = strings.ToLower(strings.Join(words, " "))
	return c
}

// rank puts the exact name first, then a part of it, and then the rest. It is negative if a word is missing.
func (c card) rank(term string) int {
	holdsAll := func(text string) bool {
		return !slices.ContainsFunc(strings.Fields(term), func(word string) bool { return !strings.Contains(text, word) })
	}
	name := strings.ToLower(c.Name)
	return slices.Index([]bool{c.Package == term || name == term, holdsAll(c.Package + " " + name), holdsAll(c.words)}, true)
}

func (v *visit) cards() ([]card, error) {
	return remember(v.c, "cards "+v.Namespace, func() (cards []card, _ error) {
		var manifests offer.PackageManifestList
		err := v.c.List(v.Context(), &manifests, client.InNamespace(v.Namespace))
		for i := range manifests.Items {
			p := &manifests.Items[i].Status
			cards = append(cards, cardOf(p, channelOf(p, "").CurrentCSVDesc))
		}
		return cards, err
	})
}

// serving returns the operators that serve a namespace, or all.
func (v *visit) serving(namespace string) ([]offer.InstalledOperator, error) {
	var list offer.InstalledOperatorList
	err := v.c.List(v.Context(), &list, client.InNamespace(namespace))
	return list.Items, err
}

func (c *card) noteInstalls(operators []offer.InstalledOperator) {
	for i := range operators {
		if status := &operators[i].Status; status.Package == c.Package {
			c.InstalledIn = append(c.InstalledIn, status.InstalledIn)
		}
	}
}

// A pager is the place of a page among others.
type pager struct{ Page, Pages int }

// pageOf returns one page of some items, counted from zero, or the last.
func pageOf[T any](items []T, page, size int) ([]T, pager) {
	p := pager{Pages: max((len(items)+size-1)/size, 1)}
	p.Page = min(page, p.Pages-1)
	return items[p.Page*size : min((p.Page+1)*size, len(items))], p
}

func catalogPage(v *visit) error {
	all, err := v.cards()
	if err != nil {
		return err
	}
	operators, err := v.serving(v.Namespace)
	if err != nil {
		return err
	}
	term, categories, catalogs := strings.ToLower(v.Param("q")), map[string]bool{}, map[string]bool{}
	var found []card
	for _, c := range all {
		catalogs[c.Catalog] = true
		for _, category := range c.Categories {
			categories[category] = true
		}
		c.noteInstalls(operators)
		if c.rank(term) >= 0 && cmp.Or(v.Param("catalog"), c.Catalog) == c.Catalog && (v.Param("installed") == "" || len(c.InstalledIn) > 0) &&
			(v.Param("category") == "" || slices.Contains(c.Categories, v.Param("category"))) {
			found = append(found, c)
		}
	}
	slices.SortStableFunc(found, func(a, b card) int {
		return cmp.Or(a.rank(term)-b.rank(term), strings.Compare(strings.ToLower(a.Name), strings.ToLower(b.Name)))
	})
	page := struct {
		Cards                []card
		Pager                pager
		Found, Total         int
		Categories, Catalogs []string
	}{Found: len(found), Total: len(all), Categories: slices.Sorted(maps.Keys(categories)), Catalogs: slices.Sorted(maps.Keys(catalogs))}
	page.Cards, page.Pager = pageOf(found, v.number("page"), cardsPerPage)
	v.Live = 10
	return v.show("catalog", "Catalog", page)
}

// A listing is a package with the channel that is looked at.
type listing struct {
	card
	Channels []offer.Channel
	Channel  offer.Channel
	Head     offer.Description
}

// listing reads the package that the path names, from the catalog that the parameters do.
func (v *visit) listing() (*listing, error) {
	fields := client.MatchingFields{"metadata.name": v.PathValue("package")}
	for field, parameter := range map[string]string{offer.CatalogField: "catalog", offer.CatalogNamespaceField: "from"} {
		if value := v.Param(parameter); value != "" {
			fields[field] = value
		}
	}
	var manifests offer.PackageManifestList
	if err := v.c.List(v.Context(), &manifests, client.InNamespace(v.Namespace), fields); err != nil {
		return nil, err
	} else if len(manifests.Items) == 0 {
		return nil, &problem{status: http.StatusNotFound, Title: "That package is not on offer here", Detail: v.PathValue("package"), Advice: "Look for it in the catalog, or choose another namespace."}
	}
	p := &manifests.Items[0].Status
	channel := channelOf(p, v.Param("channel"))
	return &listing{card: cardOf(p, channel.CurrentCSVDesc), Channels: p.Channels, Channel: channel, Head: channel.CurrentCSVDesc}, nil
}

// Modes returns the sets of namespaces that it can watch.
func (l *listing) Modes() (modes []string) {
	for _, mode := range l.Head.InstallModes {
		if mode.Supported {
			modes = append(modes, cmp.Or(map[v1alpha1.InstallModeType]string{
				v1alpha1.InstallModeTypeOwnNamespace: "its own namespace", v1alpha1.InstallModeTypeSingleNamespace: "one other",
				v1alpha1.InstallModeTypeMultiNamespace: "several", v1alpha1.InstallModeTypeAllNamespaces: "all namespaces",
			}[mode.Type], string(mode.Type)))
		}
	}
	return modes
}

// Links returns those that lead to a site.
func (l *listing) Links() []v1alpha1.AppLink {
	return slices.DeleteFunc(slices.Clone(l.Head.Links), func(link v1alpha1.AppLink) bool { return !isOutsideLink(link.URL) })
}

func packagePage(v *visit) error {
	l, err := v.listing()
	if err != nil {
		return err
	}
	operators, err := v.serving(v.Namespace)
	if err != nil {
		return err
	}
	l.noteInstalls(operators)
	v.Live = 10
	return v.show("package", l.Name, l)
}

// Package console tests the web console in Chromium.
package console

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/operon-dev/operon/internal/testbed"
)

const wide, narrow, tall = 1360, 390, 860

var screenshots = flag.String("screenshots", "", "`folder` in which to keep a picture of each page and state: light, dark and narrow")

// A browser is one Chromium with one tab. It reaches nothing but loopback.
type browser struct {
	t   *testing.T
	ctx context.Context //nolint:containedctx // that is how chromedp names a tab
}

// newBrowser fails the test if a page throws, or breaks its content policy.
func newBrowser(t *testing.T) *browser {
	t.Helper()
	ctx, stop := chromedp.NewExecAllocator(context.Background(), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(cmp.Or(os.Getenv("OPERON_CHROMIUM"), "chromium")), chromedp.DisableGPU, chromedp.WindowSize(wide, tall),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("hide-scrollbars", true), chromedp.Flag("no-proxy-server", true), chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
	)...)
	ctx, _ = chromedp.NewContext(ctx)
	b := &browser{t, ctx}
	b.do(chromedp.EmulateViewport(wide, tall))
	var listening sync.WaitGroup
	messages := chromedp.Console(ctx)
	listening.Go(func() {
		for message, err := range messages {
			if err == nil && (message.IsException() || message.Source == "security" && !strings.Contains(message.Text, "sandboxed")) {
				t.Errorf("%s: %s", message.URL, message)
			}
		}
	})
	t.Cleanup(func() {
		stop()
		listening.Wait()
	})
	return b
}

func (b *browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	if err := chromedp.Do(b.ctx, steps...); err != nil {
		b.t.Fatal(err)
	}
}

// ask calls a function in the page until it returns without throwing, which it may while a page loads.
func ask[T any](b *browser, what, function string, args ...any) (answer T) {
	b.t.Helper()
	encoded, _ := json.Marshal(append([]any{}, args...))
	testbed.Eventually(b.t, what, func() (err error) {
		answer, err = chromedp.Run(b.ctx, chromedp.Evaluate[T](fmt.Sprintf(`{
			if (document.readyState !== "complete" || window.left || document.querySelector("[aria-busy]")) throw new Error("the page is loading");
			(%s)(...%s) }`, function, encoded)))
		return err
	})
	return answer
}

func (b *browser) open(link string) {
	b.t.Helper()
	b.do(chromedp.Navigate(link))
}

// goTo opens a path of the console that is shown.
func (b *browser) goTo(path string) {
	b.t.Helper()
	b.open(ask[string](b, "the origin", `() => location.origin`) + path)
}

func (b *browser) address() string {
	b.t.Helper()
	return ask[string](b, "the address", `() => location.href`)
}

// see waits, with no reload, until the page shows each phrase, and none that begins with "!".
func (b *browser) see(phrases ...string) {
	b.t.Helper()
	ask[bool](b, fmt.Sprintf("the page to show %q", phrases), `(phrases) => {
		const text = document.body.innerText.replace(/\s+/g, " ");
		const wrong = phrases.find((phrase) => phrase[0] === "!" ? text.includes(phrase.slice(1)) : !text.includes(phrase));
		if (wrong) throw new Error(JSON.stringify(wrong) + " does not hold at " + location + ": " + text.slice(0, 4000));
		return true;
	}`, phrases)
}

// find is a function that returns the control of a selector, of a label, or with a text.
const find = `(wanted) => {
	const named = (control) => (control.getAttribute("aria-label") ?? control.labels?.[0]?.innerText ?? control.innerText ?? "").trim().replace(/ \*$/, "");
	const found = /^[#.\[]/.test(wanted) ? document.querySelector(wanted) :
		[...document.querySelectorAll("a, button, input, select, textarea, summary")].find((control) => control.checkVisibility() && named(control) === wanted);
	if (!found || found.disabled) throw new Error("there is no " + wanted + " to use at " + location + ": " + document.body.innerText.slice(0, 2000));
	return found;
}`

type box struct{ X, Y, Width, Height float64 }

func (b *browser) boxOf(control string) box {
	b.t.Helper()
	return ask[box](b, control, `(wanted) => {
		const found = (`+find+`)(wanted);
		found.scrollIntoView({block: "center"});
		const {x, y, width, height} = found.getBoundingClientRect();
		return {X: x, Y: y, Width: width, Height: height};
	}`, control)
}

// click uses the mouse on a control that stays on its page.
func (b *browser) click(control string) {
	b.t.Helper()
	at := b.boxOf(control)
	b.do(chromedp.MouseClickXY(at.X+at.Width/2, at.Y+at.Height/2))
}

// follow presses Enter on a control that loads another page. Unlike a click, that cannot miss one that has just moved.
func (b *browser) follow(control string) {
	b.t.Helper()
	ask[bool](b, control, `(wanted) => { (`+find+`)(wanted).focus(); return window.left = true }`, control)
	b.press(kb.Enter)
}

// use is follow for a link that changes the page in place.
func (b *browser) use(control string) {
	b.t.Helper()
	ask[bool](b, control, `(wanted) => { (`+find+`)(wanted).focus(); return true }`, control)
	b.press(kb.Enter)
}

func (b *browser) press(keys string) {
	b.t.Helper()
	b.do(chromedp.KeyEvent(keys))
}

// fill types a text in place of a control's.
func (b *browser) fill(control, text string) {
	b.t.Helper()
	ask[bool](b, control, `(wanted) => { const found = (`+find+`)(wanted); found.focus(); found.select?.(); return true }`, control)
	b.press(cmp.Or(strings.ReplaceAll(text, "\n", kb.Enter), kb.Backspace))
}

func (b *browser) value(control string) string {
	b.t.Helper()
	return ask[string](b, control, `(wanted) => (`+find+`)(wanted).value`, control)
}

func (b *browser) count(selector string) int {
	b.t.Helper()
	return ask[int](b, selector, `(selector) => document.querySelectorAll(selector).length`, selector)
}

// flaws is a function that lists what keeps a page from being used by keyboard, by screen reader, or at its width.
const flaws = `() => {
	const found = [], ids = [...document.querySelectorAll("[id]")].map((element) => element.id);
	if (document.documentElement.scrollWidth > innerWidth) found.push("it scrolls sideways");
	if (document.querySelectorAll("h1").length !== 1) found.push("it has not one heading");
	for (const id of ids.filter((id, at) => ids.indexOf(id) !== at)) found.push("the id " + id + " repeats");
	for (const control of document.querySelectorAll(":is(a, button, input:not([type=hidden]), select, textarea):not([tabindex='-1'])")) {
		if (!(control.getAttribute("aria-label") || control.labels?.length || control.textContent.trim())) found.push("no name: " + control.outerHTML);
	}
	for (const image of document.images) if (image.complete && !image.naturalWidth) found.push("a broken picture: " + image.src);
	for (const {name} of performance.getEntriesByType("resource")) if (!name.startsWith(location.origin)) found.push("it loads " + name);
	return found;
}`

// inspect checks the page as it is in each of its looks, and keeps pictures if they are asked for.
func (b *browser) inspect(name string) {
	b.t.Helper()
	var backgrounds []string
	for _, look := range []struct {
		name, scheme string
		width        int64
	}{{"narrow", "light", narrow}, {"dark", "dark", wide}, {"light", "light", wide}} {
		b.do(chromedp.EmulateViewport(look.width, tall))
		if _, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
			Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: look.scheme}},
		}); err != nil {
			b.t.Fatal(err)
		}
		if found := ask[[]string](b, "the flaws", flaws); len(found) > 0 {
			b.t.Errorf("%s, %s: %q", name, look.name, found)
		}
		backgrounds = append(backgrounds, ask[string](b, "the colour", `() => getComputedStyle(document.body).backgroundColor`))
		if *screenshots != "" {
			b.photograph(filepath.Join(*screenshots, name+"."+look.name+".png"), chromedp.FullScreenshot(100))
		}
	}
	if len(slices.Compact(backgrounds)) != 3 {
		b.t.Errorf("%s looks the same in light and dark", name)
	}
}

func (b *browser) photograph(path string, camera chromedp.Action[[]byte]) {
	b.t.Helper()
	ask[bool](b, "the pictures", `() => { scrollTo(0, 0); if ([...document.images].some((image) => !image.complete && image.y < innerHeight)) throw new Error("loading"); return true }`)
	picture, err := chromedp.Run(b.ctx, camera)
	if err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o755)); err == nil {
		err = os.WriteFile(path, picture, 0o644)
	}
	if err != nil {
		b.t.Fatal(err)
	}
}

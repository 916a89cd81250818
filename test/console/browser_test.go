//go:build sdk

package console

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"

	"wasmrouter/test/rig"
)

// browser is one tab of a headless Chromium. Its methods wait until what they need is there.
type browser struct {
	t   *testing.T
	ctx context.Context
}

// watchForTrouble runs in every page. It notes what no page should cause, where that outlasts the page.
const watchForTrouble = `
const note = (text) => { sessionStorage.trouble = (sessionStorage.trouble ?? "") + location.pathname + ": " + text + "\n" };
addEventListener("securitypolicyviolation", (e) => note("the policy blocked " + e.violatedDirective));
addEventListener("error", (e) => note(e.message));
addEventListener("unhandledrejection", (e) => note(e.reason));
new MutationObserver(() => document.querySelector(".injected") && note("a message became markup")).observe(document, { subtree: true, childList: true });
addEventListener("load", () => document.body.innerText.includes("This page is incomplete") && note("a template is broken"));`

func openBrowser(t *testing.T) *browser {
	path, err := exec.Command("../toolchains/chromium.sh").CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, path)
	}
	options := slices.Concat(chromedp.DefaultExecAllocatorOptions[:], []chromedp.ExecAllocatorOption{
		chromedp.ExecPath(strings.TrimSpace(string(path))), chromedp.DisableGPU, chromedp.WindowSize(1280, 900), chromedp.WSURLReadTimeout(rig.Patience),
		chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-quic", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), // as root it does not start otherwise
	})
	ctx, stopProcess := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(stopProcess)
	ctx, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(closeTab)
	rig.Must(t, chromedp.Do(ctx))
	_, err = chromedp.Call(ctx, page.AddScriptToEvaluateOnNewDocument, page.AddScriptToEvaluateOnNewDocumentParams{Source: "{" + watchForTrouble + "}"})
	rig.Must(t, err)
	return &browser{t, ctx}
}

func (b *browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, rig.Patience)
	defer cancel()
	rig.Must(b.t, chromedp.Do(ctx, steps...))
}

// evaluate tries a script until it returns a text that check accepts. It fails while a page is being left.
func (b *browser) evaluate(script string, check func(string) error) (result string) {
	b.t.Helper()
	rig.Eventually(b.t, func() (err error) {
		ctx, cancel := context.WithTimeout(b.ctx, rig.Patience/4)
		defer cancel()
		result, err = chromedp.Run(ctx, chromedp.Evaluate[string](`(() => { if (window.leaving) throw Error("the page is being left"); `+script+` })()`))
		if err != nil {
			return fmt.Errorf("%s: %w", script, err)
		}
		return check(result)
	})
	return result
}

func anything(string) error { return nil }

// on runs a script with e as the first element that matches the selector and has the text.
func on(selector, text, script string) string {
	return fmt.Sprintf(`const e = [...document.querySelectorAll(%s)].find((e) => e.textContent.includes(%s) && e.checkVisibility());
		if (!e) throw Error("not found in: " + document.body.innerText); %s`, strconv.Quote(selector), strconv.Quote(text), script)
}

// sees waits until an element shows all the parts.
func (b *browser) sees(selector string, parts ...string) {
	b.t.Helper()
	b.evaluate(on(selector, "", "return e.innerText"), func(text string) error { return hasAll(text, parts) })
}

// act runs a script on an element, once, when the page has loaded.
func (b *browser) act(selector, text, script string) {
	b.t.Helper()
	b.evaluate(`if (document.readyState != "complete") throw Error("loading"); `+on(selector, text, `if (e.disabled) throw Error("disabled");`+script+`; return ""`), anything)
}

// leave runs a script that leads to another page. Nothing is then read from this one.
func (b *browser) leave(selector, text, script string) {
	b.t.Helper()
	b.act(selector, text, "window.leaving = true; setTimeout(() => {"+script+"})")
}

// follow clicks a link or a button that leads to another page.
func (b *browser) follow(selector, text string) {
	b.t.Helper()
	b.leave(selector, text, "e.click()")
}

func (b *browser) visit(link string) {
	b.t.Helper()
	b.evaluate(`window.leaving = true; setTimeout(() => location.assign(`+strconv.Quote(link)+`)); return ""`, anything)
}

func (b *browser) fill(selector, value string) {
	b.t.Helper()
	b.act(selector, "", `e.value = `+strconv.Quote(value)+`; e.dispatchEvent(new Event("input", { bubbles: true }))`)
}

// typeAndEnter uses the keyboard to fill in a field and send its form.
func (b *browser) typeAndEnter(selector, text string) {
	b.t.Helper()
	b.act(selector, "", `e.focus(); e.select()`)
	b.do(chromedp.KeyEvent(text))
	b.evaluate(`window.leaving = true; return ""`, anything)
	b.do(chromedp.KeyEvent("\r"))
}

// checkNoTrouble is for the last page of each console, whose address the notes belong to.
func (b *browser) checkNoTrouble() {
	b.t.Helper()
	rig.Equal(b.t, "trouble in the browser", b.evaluate(`return sessionStorage.trouble ?? ""`, anything), "")
}

// checkFits requires that the page needs no scrolling sideways.
func (b *browser) checkFits() {
	b.t.Helper()
	b.evaluate(`const page = document.documentElement; return page.scrollWidth > page.clientWidth ? location.href : ""`, func(tooWide string) error {
		if tooWide != "" {
			return errors.New(tooWide + " is too wide")
		}
		return nil
	})
}

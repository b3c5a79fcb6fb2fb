package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/operon-dev/operon/internal/timeline"
)

const followInterval = 500 * time.Millisecond

type timelineFlags struct {
	target       *targetFlags
	format       *outputFormat
	query        timeline.Query
	since, until string
	all, follow  bool
	limit        int
}

func timelineCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "timeline [KIND/NAME]",
		Short: "Show what happened: Events, crashes, conditions, changes and upgrades",
		Long: `Show what happened in a namespace, or to one object and all that it owns or has owned, oldest first.

You see the history of what you may read. Time that the recorder did not see shows as a gap.
Times are this machine's, and may be as in 10m, "2 hours ago", 14:30, "yesterday 10pm", monday or 2026-12-30T14:30:00Z.`,
		Example: `  operon timeline etcdcluster/demo
  operon timeline -A --since "yesterday 22:00" --until 6am --warnings
  operon timeline -n shop --grep oomkilled --follow`,
		Args: cobra.MaximumNArgs(2),
	}
	f := timelineFlags{target: addTargetFlags(cmd), format: addOutputFlag(cmd)}
	flags := cmd.Flags()
	flags.BoolVarP(&f.all, "all-namespaces", "A", false, "show the whole cluster")
	flags.StringVar(&f.since, "since", "", "show what happened from this `time` on")
	flags.StringVar(&f.until, "until", "", "show what happened before this `time`")
	flags.StringVar(&f.query.Grep, "grep", "", "show only entries that have this `text` or match it as a regular expression, in any case")
	flags.BoolVar(&f.query.Warnings, "warnings", false, "show only warnings")
	flags.BoolVarP(&f.follow, "follow", "f", false, "go on to show what is recorded, until Ctrl-C; as JSON, each entry is then one line")
	flags.IntVar(&f.limit, "limit", 10_000, "show at most so many entries, the newest; 0 is all")
	cmd.MarkFlagsMutuallyExclusive("namespace", "all-namespaces")
	cmd.MarkFlagsMutuallyExclusive("until", "follow")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := f.check(strings.Join(args, "/")); err != nil {
			return usageError{err}
		}
		if err := f.run(cmd); !f.follow || cmd.Context().Err() == nil {
			return err
		}
		return nil
	}
	return cmd
}

// check also completes f.query.
func (f *timelineFlags) check(object string) (err error) {
	q, now, named := &f.query, time.Now(), false
	if q.Object, named = timeline.ParseObject(object); !named && object != "" {
		return fmt.Errorf("name the object as KIND/NAME, such as deployment/%s; --grep looks for any text", cmp.Or(q.Object.Name, "web"))
	}
	if f.since != "" {
		if q.Since, err = timeline.ParseTime(f.since, now); err != nil {
			return fmt.Errorf("--since: %w", err)
		}
	}
	if f.until != "" {
		if q.Until, err = timeline.ParseTime(f.until, now); err != nil {
			return fmt.Errorf("--until: %w", err)
		} else if !q.Since.Before(q.Until) {
			return fmt.Errorf("--since is %s, which is not before --until, %s", stamp(q.Since), stamp(q.Until))
		}
	}
	if f.limit < 0 {
		return errors.New("--limit cannot be negative")
	}
	_, err = timeline.ParseQuery("", q.Values())
	return err
}

func (f *timelineFlags) run(cmd *cobra.Command) error {
	ctx, q := cmd.Context(), f.query
	t, err := f.target.connect(ctx)
	if err != nil {
		return err
	}
	c, err := timeline.NewClient(t.Config)
	if err != nil {
		return err
	}
	if !f.all {
		q.Namespace = t.Namespace
	}
	if q.Object.Name != "" {
		if q.Object, err = c.Resolve(q.Object, t.Namespace); err != nil {
			return err
		} else if q.Namespace = q.Object.Namespace; f.all && q.Namespace != "" {
			return usageErrorf("a %s is in one namespace; name that with -n in place of -A", q.Object.Kind)
		}
	}
	page, err := f.newest(ctx, c, q)
	if apierrors.IsForbidden(err) && !t.NamespaceGiven {
		return fmt.Errorf("%w; name your namespace with -n", err)
	} else if err != nil {
		return err
	}
	entries := timeline.WithGaps(page.Entries, page.Gaps)
	out := &entryPrinter{w: cmd.OutOrStdout(), format: f.format, namespaces: q.Namespace == ""}
	if f.follow {
		err = out.stream(entries)
	} else {
		err = f.format.print(out.w, append([]timeline.Entry{}, entries...), func() error { return out.stream(entries) })
	}
	if f.remark(cmd, q, page); err != nil || !f.follow {
		return err
	}
	return followTimeline(cmd, c, q, page, out)
}

// newest returns as many pages as the limit takes, as one.
func (f *timelineFlags) newest(ctx context.Context, c *timeline.Client, q timeline.Query) (all *timeline.Page, err error) {
	for had := 0; all == nil || all.Continue != "" && had != f.limit; had = len(all.Entries) {
		if q.Limit = timeline.MaxLimit; f.limit > 0 {
			q.Limit = min(q.Limit, f.limit-had)
		}
		page, err := c.Entries(ctx, q)
		if err != nil {
			return nil, err
		}
		if q.Continue = page.Continue; all == nil {
			all = page
		} else {
			all.Entries, all.Continue = append(all.Entries, page.Entries...), page.Continue
		}
	}
	if all.Continue != "" {
		oldest := all.Entries[len(all.Entries)-1].Time
		all.Gaps = slices.DeleteFunc(all.Gaps, func(gap timeline.Entry) bool { return gap.Until.Before(oldest) })
	}
	return all, nil
}

// remark says what the entries do not: why there are none, or no more.
func (f *timelineFlags) remark(cmd *cobra.Command, q timeline.Query, page *timeline.Page) {
	w, where := cmd.ErrOrStderr(), "in the cluster"
	if q.Namespace != "" {
		where = "in namespace " + q.Namespace
	}
	if q.Object.Name != "" {
		where = fmt.Sprintf("for %s %s", q.Object, where)
	}
	switch {
	case page.Continue != "":
		say(w, "These are the newest %d entries; --limit or --until shows earlier ones.", f.limit)
	case len(page.Entries) == 0 && !f.follow:
		say(w, "Nothing that you may see matches %s. The history begins at %s.", where, stamp(page.Begins))
	case !q.Since.IsZero() && q.Since.Before(page.Begins):
		say(w, "The history begins at %s.", stamp(page.Begins))
	}
	if page.Trouble != "" {
		warn(cmd, []string{page.Trouble})
	}
}

// followTimeline prints what is recorded after a page. It outlasts a restart of the recorder or of the API server.
func followTimeline(cmd *cobra.Command, c *timeline.Client, q timeline.Query, last *timeline.Page, out *entryPrinter) error {
	ctx, complaint, shown := cmd.Context(), last.Trouble, time.Now().Add(-followInterval)
	if len(last.Gaps) > 0 {
		shown = last.Gaps[len(last.Gaps)-1].Until
	}
	q.After, q.Limit = last.Latest, timeline.MaxLimit
	for pause := followInterval; ; {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(pause):
		}
		page, err := c.Entries(ctx, q)
		if apierrors.IsForbidden(err) && complaint == err.Error() || apierrors.IsUnauthorized(err) || ctx.Err() != nil {
			return err
		} else if err != nil {
			page = &timeline.Page{Latest: q.After, Trouble: err.Error()}
		}
		if page.Trouble != "" && complaint == "" {
			warn(cmd, []string{page.Trouble})
		}
		gaps := slices.DeleteFunc(page.Gaps, func(gap timeline.Entry) bool { return !gap.Until.After(shown) })
		if len(gaps) > 0 {
			shown = gaps[len(gaps)-1].Until
		}
		if err := out.stream(timeline.WithGaps(page.Entries, gaps)); err != nil {
			return err
		}
		if q.After, complaint, pause = page.Latest, page.Trouble, followInterval; page.Continue != "" {
			pause = 0
		}
	}
}

func stamp(at time.Time) string { return at.Local().Format(time.DateTime) }

// An entryPrinter writes entries as they come. Its columns only ever widen, up to a limit.
type entryPrinter struct {
	w          io.Writer
	format     *outputFormat
	namespaces bool
	widths     []int
}

func (p *entryPrinter) stream(entries []timeline.Entry) error {
	if *p.format == "" {
		return p.table(entries)
	}
	for _, entry := range entries {
		var err error
		if *p.format == "json" {
			err = json.NewEncoder(p.w).Encode(entry)
		} else {
			err = p.format.print(p.w, []timeline.Entry{entry}, nil) // lists of one make one list
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *entryPrinter) table(entries []timeline.Entry) error {
	const widest = 48
	var rows [][]string
	diffs := map[int]string{}
	if p.widths == nil && len(entries) > 0 {
		rows, p.widths = [][]string{{"TIME", "NAMESPACE", "OBJECT", "TYPE", "REASON", "MESSAGE"}}, make([]int, 5)
	}
	for _, e := range entries {
		object, kind := e.Object.String(), string(e.Type)
		if e.Type == timeline.Gap {
			object = ""
		} else if e.Warning {
			kind += "!"
		}
		if e.DiffTellsMore() {
			diffs[len(rows)] = e.Diff
		}
		rows = append(rows, []string{stamp(e.Time), e.Object.Namespace, object, kind, e.Reason, strings.TrimSpace(e.Message + " " + parenthesized(e.Notes()))})
	}
	for _, row := range rows {
		for i := range row {
			if row[i] = oneLine(row[i]); i < len(p.widths) {
				p.widths[i] = max(p.widths[i], min(len(row[i]), widest))
			}
		}
	}
	for at, row := range rows {
		var line strings.Builder
		for i, width := range p.widths {
			if i != 1 || p.namespaces {
				fmt.Fprintf(&line, "%-*s  ", width, cmp.Or(row[i], "-"))
			}
		}
		if _, err := fmt.Fprintln(p.w, strings.TrimSpace(line.String()+row[len(p.widths)])); err != nil {
			return err
		}
		for changed := range strings.Lines(diffs[at]) {
			printLines(p.w, "    "+changed)
		}
	}
	return nil
}

func parenthesized(notes []string) string {
	if len(notes) == 0 {
		return ""
	}
	return "(" + strings.Join(notes, "; ") + ")"
}

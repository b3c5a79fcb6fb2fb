package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/operon-dev/operon/internal/admin"
)

func statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "status [PACKAGE | crd/NAME]",
		Short:   "Show how operators and catalogs are doing, why one is stuck, or who owns a CRD",
		Example: "  operon status\n  operon status etcd-operator\n  operon status crd/etcdclusters.etcd.operon.dev",
		Args:    cobra.MaximumNArgs(1),
	}
	flags, format := addTargetFlags(cmd), addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		a, t, err := flags.admin(cmd.Context())
		if err != nil {
			return err
		}
		if errors.Is(t.checkManaged(cmd.Context()), errUnmanaged) {
			warn(cmd, []string{"this cluster has no Operon manager, so what follows may be out of date; 'operon setup' starts one"})
		}
		pkg := strings.Join(args, "")
		if ownership, err := a.Ownership(cmd.Context(), flags.namespace, pkg); err != nil {
			return err
		} else if ownership != nil {
			return format.print(cmd.OutOrStdout(), ownership, func() error { printOwnership(cmd.OutOrStdout(), ownership); return nil })
		}
		status, err := a.Status(cmd.Context(), flags.namespace, pkg)
		if err != nil {
			return err
		}
		return format.print(cmd.OutOrStdout(), status, func() error {
			if pkg == "" {
				return printOverview(cmd, status)
			}
			for _, o := range status.Operators {
				printOperator(cmd.OutOrStdout(), o)
			}
			printCatalogProblems(cmd.OutOrStdout(), status.Catalogs)
			return nil
		})
	}
	return cmd
}

func printOverview(cmd *cobra.Command, status admin.Status) error {
	w := cmd.OutOrStdout()
	if err := printOperators(cmd, status.Operators); err != nil {
		return err
	}
	for _, o := range status.Operators {
		for _, remark := range remarksOn(o) {
			fmt.Fprintln(w)
			say(w, "%s in %s: %s", o.Package, o.Namespace, remark)
		}
	}
	if len(status.Catalogs) == 0 {
		return nil // the caller may not list them
	}
	var rows [][]string
	for _, c := range status.Catalogs {
		rows = append(rows, []string{c.Name, c.Namespace, c.State, strconv.Itoa(c.Packages), c.Source})
	}
	fmt.Fprintln(w)
	if err := printTable(w, []string{"CATALOG", "NAMESPACE", "STATE", "PACKAGES", "SOURCE"}, rows); err != nil {
		return err
	}
	printCatalogProblems(w, status.Catalogs)
	return nil
}

func printOperator(w io.Writer, o admin.Operator) {
	say(w, "%s %s in namespace %s: %s", o.Package, o.Version, o.Namespace, o.Phase)
	if !o.Elsewhere {
		o.Subscription = cmp.Or(o.Subscription, "none, so it gets no upgrades")
	}
	printFields(w, [][2]string{{"Upgrade", upgradePhrase(o)}})
	for _, remark := range remarksOn(o) {
		printFields(w, [][2]string{{"Why", remark}})
	}
	printFields(w, [][2]string{
		{"Release", o.CSV},
		{"Subscription", o.Subscription},
		{"Catalog", o.Catalog},
		{"Channel", o.Channel},
		{"Pinned to", o.Pin},
		{"Watches", o.Watches},
		{"Provides", strings.Join(o.Provides, ", ")},
	})
}

func printOwnership(w io.Writer, o *admin.Ownership) {
	places := func(csvs []admin.Ref) string {
		var phrases []string
		for _, csv := range csvs {
			phrases = append(phrases, csv.Name+" in namespace "+csv.Namespace)
		}
		return strings.Join(phrases, ", ")
	}
	say(w, "CustomResourceDefinition %s belongs to %s.", o.CRD, o.Owner)
	printFields(w, [][2]string{
		{"Version", o.Version},
		{"Adopted from", o.AdoptedFrom},
		{"Provided by", cmp.Or(places(o.ProvidedBy), "no installed operator")},
		{"Required by", places(o.RequiredBy)},
	})
}

// printFields writes those of some names and values that have a value.
func printFields(w io.Writer, fields [][2]string) {
	for _, field := range fields {
		if field[1] != "" {
			fmt.Fprintf(w, "  %-14s%s\n", field[0]+":", oneLine(field[1]))
		}
	}
}

func printCatalogProblems(w io.Writer, catalogs []admin.Catalog) {
	for _, c := range catalogs {
		if c.Error != "" {
			fmt.Fprintln(w)
			say(w, "Catalog %s cannot be read: %s", c.Name, c.Error)
		}
		if len(c.Problems) > 0 {
			fmt.Fprintln(w)
			say(w, "Problems in catalog %s:", c.Name)
		}
		for _, problem := range c.Problems {
			sayItem(w, "%s", problem.Message)
		}
	}
}

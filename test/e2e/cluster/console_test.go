package cluster

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/operon-dev/operon/internal/deploy"
	"github.com/operon-dev/operon/internal/testbed"
)

// awaitHistory waits until the timeline of the operator has some phrases.
func (c *career) awaitHistory(t *testing.T, phrases ...string) {
	t.Helper()
	testbed.Eventually(t, "the timeline", func() error {
		result := c.Run(t, "timeline", "subscription/lamp", "-n", c.namespace)
		for _, phrase := range phrases {
			if !strings.Contains(strings.Join(strings.Fields(result.Stdout), " "), phrase) {
				return fmt.Errorf("no %q in %s", phrase, result)
			}
		}
		return nil
	})
}

// shareConsole has a tenant read, through the console's Service, what the recorder saw while the managers failed over.
func (c *career) shareConsole(t *testing.T) {
	c.awaitHistory(t, "Revision InstallSucceeded lamp 1.0.0", "Event Started")
	mustSay(t, c.Run(t, "setup", "--console"), 0, "The console is Service operon-system/operon-console")
	mustSay(t, c.Run(t, "kubectl", "auth", "can-i", "list", "pods", "-n", c.namespace, "--as", "system:serviceaccount:operon-system:"+deploy.ConsoleName), 1, "no")
	address := c.MustRun(t, "kubectl", "get", "service", deploy.ConsoleName, "-n", deploy.Namespace, "-o", "jsonpath=http://{.spec.clusterIP}:{.spec.ports[0].port}")
	visitor := testbed.NewVisitor(t, address)
	visitor.Get("/timeline").Expect(http.StatusOK, "Sign in to Operon")
	visitor.Post("/signin", "token", c.Account(t, c.namespace, "visitor", "view").Token).Expect(http.StatusOK, "etcd-operator")
	visitor.Get("/timeline?object=subscription/lamp&type=Revision").Expect(http.StatusOK, "InstallSucceeded")
	visitor.Get("/timeline?ns=operon-system").Expect(http.StatusForbidden, "You may not see this")
}

package release

import (
	"context"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Receipts finds the installed releases of all namespaces. It decodes each version of one once, since every install
// asks many times about all the others. The zero value is ready for use.
type Receipts struct {
	mu sync.Mutex
	// known is by the name of the Secret.
	known map[string]Entry
}

// ByCSV returns the entries that have a receipt, by the UID of its ClusterServiceVersion. They must not be changed.
func (r *Receipts) ByCSV(ctx context.Context, reader client.Reader) (map[types.UID][]Entry, error) {
	secrets, err := listParts(ctx, reader, metav1.NamespaceAll)
	if err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	current, installed := make(map[string]Entry, len(r.known)), make(map[types.UID][]Entry, len(r.known))
	for i := range secrets {
		secret := &secrets[i]
		entry, is := r.known[secret.Name]
		if secret.Annotations[receiptAnnotation] == "" {
			continue
		} else if !is || entry.resourceVersion != secret.ResourceVersion {
			entry, is = EntryOf(secret)
		}
		if is && entry.Receipt != nil {
			current[secret.Name], installed[entry.Receipt.CSV] = entry, append(installed[entry.Receipt.CSV], entry)
		}
	}
	r.known = current
	return installed, nil
}

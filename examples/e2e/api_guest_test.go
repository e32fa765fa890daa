//go:build guest && full

package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	defaultNamespacePath = "/api/v1/namespaces/default"
	pods                 = defaultNamespacePath + "/pods/"
	claims               = defaultNamespacePath + "/persistentvolumeclaims/"
	volumes              = "/api/v1/persistentvolumes/"
)

// apiClient calls the API server directly, since each start of kubectl takes seconds under emulation.
type apiClient struct{ client *http.Client }

// object has the fields that the tests read from any kind of API object or list.
type object struct {
	Items    []object
	Metadata struct{ Name, UID string }
	Spec     struct{ VolumeName string }
	Status   struct {
		Phase             string
		Capacity          struct{ Storage string }
		ContainerStatuses []container
	}
	Reason, Message             string
	Capacity, MaximumVolumeSize string
}

type container struct {
	Name, ContainerID string
	State             struct {
		Running    *struct{}
		Terminated struct{ Message string }
	}
}

func newAPIClient() (apiClient, error) {
	certificates, err := os.ReadFile(serverCert)
	roots := x509.NewCertPool()
	if err == nil && !roots.AppendCertsFromPEM(certificates) {
		err = errors.New("no certificate yet")
	}
	return apiClient{&http.Client{Timeout: 2 * time.Minute, Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}}, err
}

// sendRequest sends body as YAML, or as JSON for a PATCH.
func (a apiClient) sendRequest(t require.TestingT, method, path, body string) (status int, responseBody []byte) {
	request, err := http.NewRequest(method, server+strings.TrimSuffix(path, "/"), strings.NewReader(body))
	require.NoError(t, err)
	request.Header.Set("Authorization", "Bearer "+adminToken)
	request.Header.Set("Content-Type", "application/yaml")
	if method == http.MethodPatch {
		request.Header.Set("Content-Type", "application/merge-patch+json")
	}
	response, err := a.client.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	responseBody, err = io.ReadAll(response.Body)
	require.NoError(t, err)
	return response.StatusCode, responseBody
}

func (a apiClient) mustSend(t require.TestingT, method, path, body string) []byte {
	status, responseBody := a.sendRequest(t, method, path, body)
	require.Less(t, status, http.StatusMultipleChoices, "%s %s: %s", method, path, responseBody)
	return responseBody
}

func (a apiClient) get(t require.TestingT, path string) (o object) {
	require.NoError(t, json.Unmarshal(a.mustSend(t, "GET", path, ""), &o))
	return o
}

func (a apiClient) deleteAndWait(t *testing.T, paths ...string) {
	t.Helper()
	for _, path := range paths {
		a.mustSend(t, "DELETE", path, "")
	}
	for _, path := range paths {
		a.waitGone(t, path)
	}
}

func (a apiClient) waitGone(t *testing.T, path string) {
	t.Helper()
	waitUntil(t, "the deletion of "+path, func(c *assert.CollectT) {
		status, _ := a.sendRequest(c, "GET", path, "")
		assert.Equal(c, http.StatusNotFound, status)
	})
}

// startPod runs a script as a non-root user with fsGroup 2000. The first of the volume sources is at /data.
func (a apiClient) startPod(t *testing.T, name, script string, sources ...string) {
	var declared, mounted []string
	for i, source := range sources {
		declared = append(declared, fmt.Sprintf("{name: v%d, %s}", i, source))
		mounted = append(mounted, fmt.Sprintf("{name: v%d, mountPath: /data%s}", i, strings.Repeat("+", i)))
	}
	a.mustSend(t, "POST", pods, fmt.Sprintf(`
metadata: {name: %s}
spec:
  hostNetwork: true
  restartPolicy: Never
  terminationGracePeriodSeconds: 1
  automountServiceAccountToken: false
  securityContext: {runAsUser: 1000, runAsGroup: 1000, fsGroup: 2000}
  containers: [{name: main, image: %q, command: [sh, -ec, %q], volumeMounts: [%s]}]
  volumes: [%s]`, name, busybox.name, "exec >/dev/termination-log 2>&1; "+script, strings.Join(mounted, ","), strings.Join(declared, ",")))
}

// startWriter starts a pod that writes /data/note and keeps running. It returns the volume's directory on the node.
func (a apiClient) startWriter(t *testing.T, name, note, source string) (dir string) {
	t.Helper()
	a.startPod(t, name, "echo "+note+" >/data/note; exec sleep 86400", source)
	uid := a.get(t, pods+name).Metadata.UID
	waitUntil(t, name+" to write", func(c *assert.CollectT) { dir = findVolumeDir(c, uid) })
	return dir
}

// runPod returns what a pod printed, once it has succeeded and been deleted.
func (a apiClient) runPod(t *testing.T, name, script, source string) string {
	t.Helper()
	a.startPod(t, name, script, source)
	var pod object
	waitUntil(t, name+" to finish", func(c *assert.CollectT) {
		pod = a.get(c, pods+name)
		assert.Contains(c, []string{"Succeeded", "Failed"}, pod.Status.Phase)
	})
	require.Equal(t, "Succeeded", pod.Status.Phase, "%+v", pod.Status)
	a.deleteAndWait(t, pods+name)
	return strings.TrimSpace(pod.Status.ContainerStatuses[0].State.Terminated.Message)
}

// createClaim creates a claim and returns it as a volume source.
func (a apiClient) createClaim(t *testing.T, name, class, size string) string {
	a.mustSend(t, "POST", claims, fmt.Sprintf(
		"metadata: {name: %s}\nspec: {storageClassName: %s, accessModes: [ReadWriteOnce], resources: {requests: {storage: %s}}}", name, class, size))
	return "persistentVolumeClaim: {claimName: " + name + "}"
}

func (a apiClient) growClaim(t *testing.T, name, size string) {
	t.Helper()
	a.mustSend(t, "PATCH", claims+name, `{"spec": {"resources": {"requests": {"storage": "`+size+`"}}}}`)
	waitUntil(t, name+" to grow", func(c *assert.CollectT) { assert.Equal(c, size, a.get(c, claims+name).Status.Capacity.Storage) })
}

// waitEvent returns the message of an event with that reason, on an object whose name starts with prefix.
func (a apiClient) waitEvent(t *testing.T, prefix, reason, substring string) (message string) {
	t.Helper()
	waitUntil(t, reason+" on "+prefix, func(c *assert.CollectT) {
		events := a.get(c, defaultNamespacePath+"/events?fieldSelector=reason="+reason).Items
		for _, event := range events {
			if strings.HasPrefix(event.Metadata.Name, prefix) && strings.Contains(event.Message, substring) {
				message = event.Message
				return
			}
		}
		c.Errorf("no event has %q: %+v", substring, events)
	})
	t.Log(message)
	return message
}

func waitUntil(t *testing.T, description string, check func(*assert.CollectT)) {
	t.Helper()
	start := time.Now()
	require.EventuallyWithT(t, check, 20*time.Minute, 3*time.Second, "waiting for "+description)
	t.Logf("waited %.0f s for %s", time.Since(start).Seconds(), description)
}

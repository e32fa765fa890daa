package main

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestInitCapabilities(t *testing.T) {
	var out strings.Builder
	require.Zero(t, newFakeKubelet(t).driver.handleCall(t.Context(), []string{"init"}, &out))
	assert.JSONEq(t, `{"status": "Success", "capabilities":
		{"attach": false, "fsGroup": false, "selinuxRelabel": true, "supportsMetrics": true, "requiresFSResize": true}}`, out.String())
}

func TestVerbs(t *testing.T) {
	k := newFakeKubelet(t)
	named, _ := k.call("getvolumename", podOptions())
	assert.Equal(t, reply{Status: statusSuccess, VolumeName: "kube_vg/vol1"}, named)
	for _, verb := range []string{"attach", "isattached", "waitforattach", "mountdevice", "unmountdevice", "detach", "expandvolume"} {
		r, _ := k.call(verb, podOptions())
		assert.Equal(t, reply{Status: statusNotSupported}, r, verb)
	}
	// "Not supported" would make kubelet stop calling the verb.
	for _, args := range [][]string{nil, {"getvolumename"}, {"mount", "/pod"}, {"unmount"}, {"expandfs", podOptions()}} {
		assert.Contains(t, k.mustFail(args...), "usage:")
	}
	assert.Empty(t, k.listSizes())
}

func TestSecretsAreNotLeaked(t *testing.T) {
	const secret = `"kubernetes.io/secret/password": "aHVudGVyMg=="`
	k := newFakeKubelet(t)
	k.mustSucceed("mount", k.Mkdir("/pod"), podOptions(secret))
	for _, optionsJSON := range []string{podOptions(secret, `"volumegroup": "none"`), podOptions(secret, `"size": 1`), podOptions(secret) + "}"} {
		r, status := k.call("mount", "/pod", optionsJSON)
		assert.Equal(t, statusFailure, r.Status)
		assert.NotContains(t, r.Message, "aHVudGVy")
		assert.Zero(t, status, "kubelet would log the arguments")
	}
	assert.Contains(t, k.log.String(), "kube_vg/vol1")
	assert.NotContains(t, k.log.String(), "aHVudGVy")
}

type panickingNamespace struct{}

func (panickingNamespace) Do(context.Context, func() error) error { panic("broken host") }

func TestPanicReturnsFailureReply(t *testing.T) {
	k := newFakeKubelet(t)
	k.driver.namespace = panickingNamespace{}
	assert.Contains(t, k.mustFail("unmount", "/pod"), "driver panicked")
	assert.Contains(t, k.log.String(), "broken host")
}

package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSizes(t *testing.T) {
	for size, expected := range map[string]int64{"1000m": 1000, "1000M": 1000, "1g": 1024, "1G": 1024, "1Gi": 1024, "1.5 GiB": 1536} {
		k := newFakeKubelet(t)
		k.mustSucceed("mount", k.Mkdir("/pod"), podOptions(`"size": "`+size+`"`))
		assert.Equal(t, map[string]int64{"vol1": expected}, k.listSizes(), size)
	}
}

func TestOptionNormalization(t *testing.T) {
	expected := options{group: "kube_vg", name: "Vol1", size: 1000 * mib, readOnly: true}
	for _, optionsJSON := range []string{
		`{"volumegroup": "kube_vg", "volumeID": "Vol1", "size": "1000m", "kubernetes.io/readwrite": "ro"}`,
		`{"volumeGroup": "kube_vg", "VolumeId": "Vol1", "SIZE": "1000M", "kubernetes.io/readwrite": "RO"}`,
		`{" volumegroup ": "\ufeffkube_vg\r\n", "volumeID": "Vol1\u00a0", "size": " 1000 m", "kubernetes.io/readwrite": "ro "}`,
		"\uFEFF" + `{"volumegroup": "kube_vg", "volumeID": "Vol1", "volumeid": "Vol1", "size": "1000m", "Size": "", "kubernetes.io/readwrite": "ro"}`,
	} {
		actual, err := parseOptions(optionsJSON)
		require.NoError(t, err, optionsJSON)
		assert.Equal(t, expected, actual, optionsJSON)
	}
}

func TestInvalidOptionsCreateNothing(t *testing.T) {
	k := newFakeKubelet(t)
	for optionsJSON, cause := range map[string]string{
		"":                                                  "not a JSON object",
		"null":                                              "are required",
		podOptions(`"size": 1000`):                          "not a JSON object of strings",
		podOptions(`"size": ""`):                            "set the option size",
		podOptions(`"size": "1000"`):                        "write 1000m for MiB",
		podOptions(`"size": "1,5g"`):                        "is not a size",
		podOptions(`"size": "-1g"`):                         "is not a size",
		podOptions(`"size": "5g"`):                          "4 GiB",
		podOptions(`"fsType": "xfs"`):                       `unknown option "fsType"`,
		podOptions(`"volumeid": "vol2"`):                    "volumeid is given twice",
		podOptions(`"volumeID": " "`):                       "are required",
		podOptions(`"volumeID": "../vol1"`):                 "../vol1",
		podOptions(`"volumeID": "--help"`):                  "--help",
		podOptions(`"volumegroup": "kube-vg"`):              "lvm reports the groups [kube_vg]",
		podOptions(`"kubernetes.io/fsType": "x"`):           `"x"`,
		podOptions(`"kubernetes.io/readwrite": "readonly"`): "must be ro or rw",
		podOptions(`"kubernetes.io/fsGroup": "staff"`):      "not its name",
	} {
		assert.Contains(t, k.mustFail("mount", k.Mkdir("/pod"), optionsJSON), cause, optionsJSON)
	}
	assert.Contains(t, k.mustFail("mount", "pod", podOptions()), "not an absolute path")
	assert.Empty(t, k.listSizes())
}

package attach

import (
	"github.com/blockdock/blockdock/internal/errdefs"
	"github.com/blockdock/blockdock/internal/mountopt"
	"github.com/blockdock/blockdock/internal/sys"
)

// formatRestrictions returns the restricting flags and the SELinux labels among validated mount options, each in a
// canonical form, so that equivalent options compare equal.
func formatRestrictions(options []string) (flags, labels string) {
	parsed, _ := mountopt.Parse(options)
	return mountopt.FormatFlags(parsed.Set & sys.Restrictions), parsed.Labels().String()
}

// checkRestrictions compares a request with the options that the volume is staged with. The targets of Mount share
// the filesystem's labels, but each has its own flags.
func (r *record) checkRestrictions(request stageRequest) error {
	stagedFlags, stagedLabels := formatRestrictions(r.Options)
	flags, labels := formatRestrictions(request.Options)
	switch {
	case labels != stagedLabels:
		return errdefs.Errorf(ErrConflict, "the volume is mounted with SELinux options %s, not %s; unmount it first", stagedLabels, labels)
	case flags != stagedFlags && !request.direct:
		return errdefs.Errorf(ErrConflict, "the volume is staged with restricting options %q, not %q; unstage it first", stagedFlags, flags)
	}
	return nil
}

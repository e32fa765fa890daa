package san

import (
	"context"
	"errors"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/internal/errdefs"
)

// EnsureModule loads a kernel module if statControlFile reports that the module's control file is absent. If the file
// is still absent after that, the error matches attach.ErrNotSetUp and ends with remedy.
func EnsureModule(ctx context.Context, host attach.Host, module, remedy string, statControlFile func() error) error {
	if err := statControlFile(); !attach.IsAbsent(err) {
		return err
	}
	_, loadErr := host.Run(ctx, attach.Command{Name: "modprobe", Args: []string{module}})
	err := statControlFile()
	if attach.IsAbsent(err) {
		return errdefs.Errorf(attach.ErrNotSetUp, "%w; %s", errors.Join(err, loadErr), remedy)
	}
	return err
}

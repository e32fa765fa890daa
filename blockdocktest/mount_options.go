package blockdocktest

import (
	"fmt"
	"strings"
	"syscall"

	"github.com/blockdock/blockdock/internal/errdefs"
)

// splitOptions splits at the commas that are outside quotes.
func splitOptions(data string) []string {
	quoted := false
	return strings.FieldsFunc(data, func(r rune) bool {
		quoted = quoted != (r == '"')
		return r == ',' && !quoted
	})
}

func checkOptions(fsType string, options, secrets []string) error {
	known, checked := optionNames[fsType]
	for _, option := range options {
		name, _, _ := strings.Cut(option, "=")
		if token := " " + name + " "; checked && !strings.Contains(known, token) && !strings.Contains(commonOptions, token) {
			return fmt.Errorf("%w: the kernel says: %s: Unknown parameter '%s'", syscall.EINVAL, fsType, errdefs.Redact(name, secrets))
		}
	}
	return nil
}

const (
	commonOptions = " context fscontext defcontext rootcontext seclabel ro rw sync async dirsync lazytime nolazytime mand nomand "
	extOptions    = " acl auto_da_alloc noauto_da_alloc barrier nobarrier block_validity noblock_validity bsddf minixdf bsdgroups" +
		" sysvgroups commit data data_err dax debug delalloc nodelalloc dioread_lock dioread_nolock discard nodiscard errors grpid" +
		" nogrpid grpjquota usrjquota jqfmt grpquota usrquota prjquota quota noquota init_itable noinit_itable inlinecrypt" +
		" inode_readahead_blks journal_async_commit journal_checksum nojournal_checksum journal_dev journal_ioprio journal_path" +
		" max_batch_time min_batch_time max_dir_size_kb nombcache noload norecovery nouid32 resgid resuid sb stripe user_xattr "
	tmpfsOptions = " size nr_blocks nr_inodes mode uid gid huge mpol inode32 inode64 noswap "
)

// optionNames maps each filesystem type of the fake kernel to the mount options that it accepts.
var optionNames = map[string]string{
	"ext2": extOptions, "ext3": extOptions, "ext4": extOptions, "tmpfs": tmpfsOptions, "ramfs": tmpfsOptions,
	"xfs": " allocsize attr2 bsdgroups sysvgroups dax discard nodiscard filestreams grpid nogrpid inode32 inode64 largeio" +
		" nolargeio logbsize logbufs logdev rtdev noalign norecovery nouuid noquota quota uquota usrquota gquota grpquota pquota" +
		" prjquota qnoenforce uqnoenforce gqnoenforce pqnoenforce sunit swidth swalloc wsync ",
	"btrfs": " acl noacl autodefrag noautodefrag barrier nobarrier clear_cache commit compress compress-force datacow nodatacow" +
		" datasum nodatasum degraded device discard nodiscard enospc_debug fatal_errors flushoncommit noflushoncommit max_inline" +
		" metadata_ratio norecovery rescan_uuid_tree rescue skip_balance space_cache nospace_cache ssd nossd ssd_spread subvol" +
		" subvolid thread_pool treelog notreelog user_subvol_rm_allowed ",
}

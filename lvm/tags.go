package lvm

import (
	"context"
	"slices"

	"github.com/blockdock/blockdock/internal/errdefs"
)

// TagChange lists tags to add and to remove. A tag holds letters, digits and + _ . - / = ! : # &.
type TagChange struct{ Add, Remove []string }

func (h *Host) cleanTagChange(c TagChange) (_ TagChange, err error) {
	c.Add, err = cleanTags(c.Add)
	if err != nil {
		return c, err
	}
	c.Remove, err = cleanTags(c.Remove)
	if err != nil {
		return c, err
	}
	for _, tag := range c.Remove {
		if slices.Contains(c.Add, tag) {
			return c, errdefs.Errorf(ErrInvalid, "the tag %q is in both Add and Remove", tag)
		}
		if tag == h.config.Owner {
			return c, errdefs.Errorf(ErrInvalid, "the tag %q is Config.Owner; remove it through a Config without that Owner", tag)
		}
	}
	return c, nil
}

// findMissingTags returns the tags of expected that are not in present.
func findMissingTags(present, expected []string) []string {
	return slices.DeleteFunc(slices.Clone(expected), func(tag string) bool { return slices.Contains(present, tag) })
}

// withoutApplied returns the part of c that present does not reflect yet.
func (c TagChange) withoutApplied(present []string) TagChange {
	return TagChange{Add: findMissingTags(present, c.Add), Remove: findMissingTags(findMissingTags(present, c.Remove), c.Remove)}
}

func (c TagChange) isEmpty() bool { return len(c.Add)+len(c.Remove) == 0 }

// applyTagChange runs lvchange, vgchange or pvchange, unless there is nothing to change.
func (g *Group) applyTagChange(ctx context.Context, s *groupState, tool, subject string, present []string, c TagChange) error {
	if c = c.withoutApplied(present); c.isEmpty() {
		return nil
	}
	return g.runChange(ctx, s, changeTags(tool, subject, c.Add, c.Remove))
}

// updateStateTags adds and removes state tags.
func (g *Group) updateStateTags(ctx context.Context, s *groupState, name string, add, remove []string) error {
	return g.runChange(ctx, s, changeTags("lvchange", s.qualifiedName(name), add, remove))
}

// Tag changes the tags of a volume, snapshot or pool.
func (g *Group) Tag(ctx context.Context, name string, change TagChange) error {
	change, err := g.host.cleanTagChange(change)
	if err != nil {
		return err
	}
	return discardResult(g.modifyVolume(ctx, "tag", name, func(ctx context.Context, s *groupState, v *volumeRecord) (noResult, error) {
		if change.withoutApplied(v.Tags).isEmpty() {
			return withNoResult(nil)
		}
		err := g.applyTagChange(ctx, s, "lvchange", s.qualifiedName(v.Name), v.Tags, change)
		if err == nil {
			g.updateCachedTags(s, v, change)
		}
		return withNoResult(err)
	}))
}

// TagGroup changes the group's own tags.
func (g *Group) TagGroup(ctx context.Context, change TagChange) error {
	change, err := g.host.cleanTagChange(change)
	if err != nil {
		return err
	}
	return g.withGroupLock(ctx, "tag", func(ctx context.Context, s *groupState) error {
		return g.applyTagChange(ctx, s, "vgchange", g.name, s.Tags, change)
	})
}

// Adopt adds the tag Config.Owner to a volume, snapshot or pool that was created elsewhere, so that it may be changed.
func (g *Group) Adopt(ctx context.Context, name string) error {
	name, err := cleanName("volume", name)
	if err != nil {
		return err
	}
	return discardResult(g.withVolumeLocks(ctx, "adopt", []string{name}, func(ctx context.Context, s *groupState) (noResult, error) {
		v, err := s.findVolume(name)
		if err != nil {
			return withNoResult(err)
		}
		return withNoResult(g.applyTagChange(ctx, s, "lvchange", s.qualifiedName(name), v.Tags, TagChange{Add: g.host.withOwnerTag(nil)}))
	}))
}

// AdoptGroup adds the tag Config.Owner to the group, so that its devices and tags may be changed and it may be removed.
// Creating volumes in a group does not require it.
func (g *Group) AdoptGroup(ctx context.Context) error {
	return discardResult(g.query(ctx, "adopt", g.name, func(ctx context.Context, s *groupState) (noResult, error) {
		return withNoResult(g.applyTagChange(ctx, s, "vgchange", g.name, s.Tags, TagChange{Add: g.host.withOwnerTag(nil)}))
	}))
}

// withOwnerTag returns tags with Config.Owner added.
func (h *Host) withOwnerTag(tags []string) []string {
	if h.config.Owner == "" || slices.Contains(tags, h.config.Owner) {
		return tags
	}
	return slices.Concat(tags, []string{h.config.Owner})
}

func (h *Host) checkOwned(subject string, tags []string) error {
	if h.config.Owner == "" || slices.Contains(tags, h.config.Owner) {
		return nil
	}
	return errdefs.Errorf(ErrNotOwned, "%s lacks the tag %q, so it may belong to another program; adopt it to change it", subject, h.config.Owner)
}

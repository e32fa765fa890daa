package mountopt

import (
	"slices"
	"strconv"
	"strings"
)

// Labels holds the SELinux contexts of a mount in a normal form, so that equal labels compare equal.
type Labels struct{ Context, FSContext, DefContext, RootContext string }

// Labels returns the SELinux contexts among the options.
func (o Options) Labels() Labels {
	get := func(name string) string {
		value, _ := o.Value(name)
		return normalizeContext(value)
	}
	return Labels{get("context"), get("fscontext"), get("defcontext"), get("rootcontext")}
}

// Includes reports whether l has every label that is set in other.
func (l Labels) Includes(other Labels) bool {
	matches := func(actual, expected string) bool { return expected == "" || actual == expected }
	return matches(l.Context, other.Context) && matches(l.FSContext, other.FSContext) &&
		matches(l.DefContext, other.DefContext) && matches(l.RootContext, other.RootContext)
}

func (l Labels) String() string {
	var options []string
	for _, label := range [][2]string{{"context", l.Context}, {"fscontext", l.FSContext}, {"defcontext", l.DefContext}, {"rootcontext", l.RootContext}} {
		if label[1] != "" {
			options = append(options, label[0]+"="+strconv.Quote(label[1]))
		}
	}
	if len(options) == 0 {
		return "no label"
	}
	return strings.Join(options, ",")
}

// normalizeContext removes the differences between a context as it is passed and as the kernel prints it: the
// aliases of the container type, the order and ranges of categories, and a range of one level.
func normalizeContext(context string) string {
	fields := strings.SplitN(context, ":", 4)
	if len(fields) < 4 {
		return context
	}
	if fields[2] == "svirt_sandbox_file_t" || fields[2] == "svirt_lxc_file_t" {
		fields[2] = "container_file_t"
	}
	levels := strings.Split(fields[3], "-")
	for i, level := range levels {
		levels[i] = normalizeLevel(level)
	}
	fields[3] = strings.Join(slices.Compact(levels), "-")
	return strings.Join(fields, ":")
}

func normalizeLevel(level string) string {
	sensitivity, list, _ := strings.Cut(level, ":")
	var categories []uint64
	for item := range strings.SplitSeq(list, ",") {
		low, high, isRange := strings.Cut(item, ".")
		if !isRange {
			high = low
		}
		first, firstErr := strconv.ParseUint(strings.TrimPrefix(low, "c"), 10, 12)
		last, lastErr := strconv.ParseUint(strings.TrimPrefix(high, "c"), 10, 12)
		if firstErr != nil || lastErr != nil {
			return level
		}
		for category := first; category <= last; category++ {
			categories = append(categories, category)
		}
	}
	slices.Sort(categories)
	var names []string
	for _, category := range slices.Compact(categories) {
		names = append(names, "c"+strconv.FormatUint(category, 10))
	}
	return sensitivity + ":" + strings.Join(names, ",")
}

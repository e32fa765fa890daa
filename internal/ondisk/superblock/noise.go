package superblock

// IsNoise reports whether a 512-byte sector looks random. Each threshold is at least 8 standard deviations from the mean
// of random sectors, so that none on a whole device fails by chance.
func IsNoise(sector []byte) bool {
	// lag is a multiple of each common word and record size. At that distance, counters and arithmetic tables differ by
	// a few constants.
	const lag = 48
	var counts [256]uint16
	var differences [256]bool
	for i, b := range sector {
		counts[b]++
		if i >= lag {
			differences[b-sector[i-lag]] = true
		}
	}
	var distinctBytes, uniqueBytes, distinctDifferences int
	for value, count := range counts {
		if count > 0 {
			distinctBytes++
		}
		if count == 1 {
			uniqueBytes++
		}
		if differences[value] {
			distinctDifferences++
		}
	}
	// The means are 222, 69 and 214. Text has few distinct bytes, and a permutation or a cycle has no unique ones.
	return distinctBytes >= 180 && uniqueBytes >= 15 && distinctDifferences >= 170
}

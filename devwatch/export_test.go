package devwatch

import "time"

// NewEventOnly is New with an hour between fallback polls, so that a test detects a missed inotify event.
func NewEventOnly(config Config) (*Watcher, error) {
	return newWatcher(config, intervalRange{time.Hour, time.Hour})
}

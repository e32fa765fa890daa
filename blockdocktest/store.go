package blockdocktest

import (
	"cmp"
	"iter"
	"slices"
	"sync"

	"github.com/blockdock/blockdock/internal/ondisk/blank"
)

const pageSize = 4096

// Store is the sparse data of a disk: an unbounded byte array, initially zero, that uses memory only for the data
// written to it. Disks that share a Store, on one host or several, see each other's writes. The zero value is ready for
// use.
type Store struct {
	mu    sync.Mutex
	pages []page
}

// page holds the leading bytes of one block. The rest of the block is zero.
type page struct {
	Offset int64
	Data   []byte
}

// findPages returns the indexes of the pages that overlap a range.
func (s *Store) findPages(offset, length int64) (from, to int) {
	if length <= 0 {
		return 0, 0
	}
	from, _ = slices.BinarySearchFunc(s.pages, offset-offset%pageSize, func(p page, pageOffset int64) int { return cmp.Compare(p.Offset, pageOffset) })
	for to = from; to < len(s.pages) && s.pages[to].Offset-offset < length; {
		to++
	}
	return from, to
}

// overlap returns the page's bytes that lie within a range, and their offset in that range.
func (p page) overlap(offset, length int64) (data []byte, rangeOffset int64) {
	start, end := max(0, offset-p.Offset), min(int64(len(p.Data)), offset-p.Offset+length)
	if start >= end {
		return nil, 0
	}
	return p.Data[start:end], p.Offset + start - offset
}

// Bytes returns a copy of length bytes at offset.
func (s *Store) Bytes(offset, length int64) []byte {
	data := make([]byte, length)
	s.copyTo(data, offset)
	return data
}

// copyTo copies the data at offset into buffer, which must be zeroed.
func (s *Store) copyTo(buffer []byte, offset int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	from, to := s.findPages(offset, int64(len(buffer)))
	for _, p := range s.pages[from:to] {
		data, bufferOffset := p.overlap(offset, int64(len(buffer)))
		copy(buffer[bufferOffset:], data)
	}
}

// Allocated returns the total size of the 4 KiB blocks that overlap a range and hold data.
func (s *Store) Allocated(offset, length int64) int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	from, to := s.findPages(offset, length)
	return int64(to-from) * pageSize
}

// Put writes data at an offset.
func (s *Store) Put(offset int64, data []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(data) > 0 {
		pageOffset := int(offset % pageSize)
		part := data[:min(len(data), pageSize-pageOffset)]
		i, to := s.findPages(offset, 1)
		if i == to && !blank.IsZero(part) {
			s.pages, to = slices.Insert(s.pages, i, page{Offset: offset - int64(pageOffset)}), i+1
		}
		if i != to {
			p := &s.pages[i]
			if missing := pageOffset + len(part) - len(p.Data); missing > 0 {
				p.Data = append(p.Data, make([]byte, missing)...)
			}
			copy(p.Data[pageOffset:], part)
		}
		data, offset = data[len(part):], offset+int64(len(part))
	}
}

// Zero makes a range read as zeros, and frees it.
func (s *Store) Zero(offset, length int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	from, to := s.findPages(offset, length)
	kept := slices.DeleteFunc(s.pages[from:to], func(p page) bool {
		data, _ := p.overlap(offset, length)
		clear(data)
		return len(data) == len(p.Data) || blank.IsZero(p.Data)
	})
	s.pages = slices.Delete(s.pages, from+len(kept), to)
}

// Copy returns a new Store that starts with a copy of a range of s. To include the latest files of a mounted
// filesystem, use [Disk.Snapshot].
func (s *Store) Copy(offset, length int64) *Store {
	s.mu.Lock()
	defer s.mu.Unlock()
	copied := new(Store)
	from, to := s.findPages(offset, length)
	for _, p := range s.pages[from:to] {
		data, rangeOffset := p.overlap(offset, length)
		copied.Put(rangeOffset, data)
	}
	return copied
}

// Blocks yields the offset and data of each block in a range that is not a hole, in order, as of the time of the call.
// Trailing zeros of a block may be omitted.
func (s *Store) Blocks(offset, length int64) iter.Seq2[int64, []byte] {
	pages := s.Copy(offset, length).pages
	return func(yield func(int64, []byte) bool) {
		for _, p := range pages {
			if !yield(offset+p.Offset, p.Data) {
				return
			}
		}
	}
}

// Paste replaces length bytes at offset with those at fromOffset in from.
func (s *Store) Paste(offset int64, from *Store, fromOffset, length int64) {
	blocks := from.Blocks(fromOffset, length)
	s.Zero(offset, length)
	for blockOffset, data := range blocks {
		s.Put(offset+blockOffset-fromOffset, data)
	}
}

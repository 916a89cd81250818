package parking

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"wasmrouter/engine/store"
)

const (
	// Up to exactRecords are all read, unless those of one route and reason are larger than exactBytes.
	exactRecords = MaxGroups
	exactBytes   = 128 << 20
	// smallGroup is the most records of one route and reason that are all read when there are more than exactRecords in all.
	smallGroup = 2_000
	// runRecords and runBytes bound a run, which is the records that a sample reads in one place.
	runRecords = 128
	runBytes   = 2 << 20
	// maxRuns is for one route and reason. It is low because NATS loads a whole block of up to 8 MB for each.
	maxRuns = 32
	// sampleTime is how long a sample goes on. Every route and reason has one run, however late.
	sampleTime = 500 * time.Millisecond
	// groupsAtOnce is how many routes and reasons are read at the same time.
	groupsAtOnce = 4
)

// sampleCauses finds the causes of each group from its records up to an id. It reads them all if they are few.
func (s *Store) sampleCauses(ctx context.Context, counted []store.Group, through uint64, limit int) ([]CauseGroup, error) {
	var total uint64
	for _, g := range counted {
		total += g.Count
	}
	deadline := s.Now().Add(sampleTime)
	groups := make([]CauseGroup, len(counted))
	var readers errgroup.Group
	readers.SetLimit(groupsAtOnce)
	for i, g := range counted {
		readers.Go(func() error {
			smp := sample{store: s, group: g, deadline: deadline, periods: map[cause]Period{}}
			firstRun := runIsFull
			switch {
			case total <= exactRecords:
				firstRun = func(r *section) bool { return runIsFull(r) && r.bytes > exactBytes }
			case g.Count <= smallGroup:
				firstRun = func(r *section) bool { return runIsFull(r) && smp.isLate() }
			}
			if err := smp.take(ctx, through, firstRun); err != nil {
				groups[i] = newCauseGroup(g, nil, nil, limit)
				return err
			}
			counts, estimatedFrom := smp.counts()
			groups[i] = newCauseGroup(g, counts, smp.periods, limit)
			groups[i].EstimatedFrom = estimatedFrom
			return nil
		})
	}
	return groups, readers.Wait()
}

// sample estimates the causes of one group. It divides the group into sections, and takes the
// first records of each to stand for all of it. It keeps halving the section with the most unread
// records, so the sections become alike in size however the group's ids are spread.
type sample struct {
	store    *Store
	group    store.Group
	deadline time.Time
	sections []*section
	periods  map[cause]Period
}

// section is the group's records in a range of ids, of which a run at the start has been read.
type section struct {
	// The unread records have ids above lastRead and up to through.
	lastRead, through uint64
	// count is the records in the section, and fromStart those of the group from the section's start on.
	count, fromStart uint64
	// read, bytes and causes are of the run. A record that cannot be read has no cause.
	read, bytes uint64
	causes      map[cause]uint64
}

func (s *section) unread() uint64 { return s.count - s.read }

func runIsFull(s *section) bool { return s.read >= runRecords || s.bytes >= runBytes }

func (s *sample) isLate() bool { return s.store.Now().After(s.deadline) }

func (s *sample) take(ctx context.Context, through uint64, firstRunIsFull func(*section) bool) error {
	first, err := s.readRun(ctx, 0, through, firstRunIsFull)
	if err != nil {
		return err
	}
	first.setCount(s.group.Count)
	s.sections = []*section{first}
	for runs := 1; runs < maxRuns && !s.isLate(); runs++ {
		lower := slices.MaxFunc(s.sections, func(a, b *section) int { return cmp.Compare(a.unread(), b.unread()) })
		if lower.unread() == 0 {
			break
		}
		middle := lower.lastRead + (lower.through-lower.lastRead)/2
		upper, err := s.readRun(ctx, middle, lower.through, runIsFull)
		if err != nil {
			return err
		}
		lower.through = middle
		if upper.read > 0 {
			// These counts are from different moments, so they may disagree while messages are parked or removed.
			below := min(lower.fromStart-min(upper.fromStart, lower.fromStart), lower.count)
			upper.setCount(lower.count - below)
			lower.setCount(below)
			s.sections = append(s.sections, upper)
		}
	}
	return nil
}

// setCount believes what was read over what the store has counted.
func (s *section) setCount(count uint64) {
	s.count = max(count, s.read)
	if s.lastRead == s.through {
		s.count = s.read
	}
}

// readRun reads from the start of a range of ids, until isFull or the range's end.
func (s *sample) readRun(ctx context.Context, after, through uint64, isFull func(*section) bool) (*section, error) {
	run := &section{lastRead: after, through: through, causes: map[cause]uint64{}}
	for entry, err := range s.store.Log.Scan(ctx, s.group.Kind, after) {
		if err != nil {
			return nil, err
		}
		if entry.ID > through {
			break
		}
		r, err := s.store.read(ctx, entry, SummaryOnly)
		switch {
		case err == nil:
			c := r.cause()
			run.causes[c]++
			s.periods[c] = s.periods[c].with(r.ParkedAt)
		case !isUnreadable(err):
			return nil, err
		}
		run.fromStart = cmp.Or(run.fromStart, entry.Remaining+1)
		run.lastRead, run.read, run.bytes = entry.ID, run.read+1, run.bytes+uint64(len(entry.Data))
		if isFull(run) {
			return run, nil
		}
	}
	run.lastRead = through
	return run, nil
}

// counts returns how many records have each cause. estimatedFrom is 0 if every record was read.
func (s *sample) counts() (counts map[cause]uint64, estimatedFrom uint64) {
	counts = map[cause]uint64{}
	var read uint64
	for _, section := range s.sections {
		read += section.read
	}
	exact := read >= s.group.Count || s.sections[0].lastRead == s.sections[0].through && len(s.sections) == 1
	for _, section := range s.sections {
		// Rounding the running total keeps the sum of the estimates equal to the section's count.
		var seen, given uint64
		for _, c := range slices.SortedFunc(maps.Keys(section.causes), func(a, b cause) int { return cmp.Compare(a.maskedLine, b.maskedLine) }) {
			seen += section.causes[c]
			share := seen - given
			if !exact {
				share = seen*section.count/section.read - given
			}
			counts[c] += share
			given += share
		}
	}
	if exact {
		return counts, 0
	}
	return counts, read
}

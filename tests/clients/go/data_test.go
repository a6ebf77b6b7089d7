package clients

import (
	"fmt"
	"io"
	"sort"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tsuna/gohbase"
	"github.com/tsuna/gohbase/hrpc"
)

func TestGet(t *testing.T) {
	r := newRig(t)
	r.fill()
	onlyX := hrpc.Families(map[string][]string{"f": {"x"}})
	r.equal(r.get("b1"), "f:x=new f:y=y g:z=z")
	r.equal(r.get("b1", hrpc.SkipBatch(), hrpc.CacheBlocks(false)), "f:x=new f:y=y g:z=z")
	r.equal(r.get("b1", hrpc.Families(map[string][]string{"f": {"y"}, "g": nil})), "f:y=y g:z=z")
	r.equal(r.get("b1", onlyX, hrpc.MaxVersions(3)), "f:x=new f:x=b1")
	r.equal(r.get("b1", onlyX, hrpc.TimeRangeUint64(10, 20)), "f:x=b1")
	r.equal(r.get("b1", hrpc.TimeRange(time.UnixMilli(11), time.UnixMilli(21))), "f:x=new")
	r.equal(r.get("b1", hrpc.MaxResultsPerColumnFamily(1)), "f:x=new g:z=z")
	r.equal(r.get("b1", hrpc.ResultOffset(1)), "f:y=y")
	r.equal(r.get("absent"), "")
	cell := r.result("b1").Cells[0]
	r.equal(string(cell.Row), "b1")
	r.equal(*cell.Timestamp, uint64(20))

	for key, exists := range map[string]bool{"b1": true, "absent": false} {
		get := must(hrpc.NewGetStr(r.ctx, r.table, key))
		get.ExistsOnly()
		result, err := r.client.Get(get)
		r.ok(err)
		r.equal(result.Exists, &exists)
		r.equal(show(result), "")
	}
}

func TestPut(t *testing.T) {
	r := newRig(t)
	for level := hrpc.UseDefault; level <= hrpc.FsyncWal; level++ {
		r.put("r", fmt.Sprintf("f:q=%d g:q=%d", level, level), hrpc.Durability(level))
	}
	r.equal(r.get("r", hrpc.MaxVersions(9)), "f:q=4 f:q=3 f:q=2 g:q=4")

	earlier := hrpc.Timestamp(time.Now().Add(-time.Hour))
	r.put("ttl", "f:expired=1", earlier, hrpc.TTL(time.Minute))
	r.put("ttl", "f:live=2", earlier, hrpc.TTL(2*time.Hour), hrpc.SkipBatch())
	r.equal(r.get("ttl"), "f:live=2")

	r.put("\x00,\xff", "f:=\x00\xff f:\xfe=")
	r.equal(r.get("\x00,\xff"), "f:=\x00\xff f:\xfe=")
}

func TestDelete(t *testing.T) {
	r := newRig(t)
	all := hrpc.MaxVersions(3)
	for i, test := range []struct {
		columns string
		options []option
		left    string
	}{
		{"", nil, ""},
		{"", []option{at(2)}, "f:x=3 f:y=3 g:z=3"},
		{"f", nil, "g:z=3"},
		{"f g", []option{at(2)}, "f:x=3 f:y=3 g:z=3"},
		{"f", []option{at(2), hrpc.DeleteOneVersion()}, "f:x=3 f:x=1 f:y=3 f:y=1 g:z=3"},
		{"f:x g:z", []option{hrpc.SkipBatch()}, "f:y=3 f:y=2 f:y=1"},
		{"f:x f:y", []option{at(1)}, "f:x=3 f:x=2 f:y=3 f:y=2 g:z=3"},
		{"f:x f:y", []option{hrpc.DeleteOneVersion()}, "f:x=2 f:x=1 f:y=2 f:y=1 g:z=3"},
		{"f:x", []option{at(2), hrpc.DeleteOneVersion()}, "f:x=3 f:x=1 f:y=3 f:y=2 f:y=1 g:z=3"},
	} {
		key := fmt.Sprint(i)
		for n := uint64(1); n <= 3; n++ {
			r.put(key, fmt.Sprintf("f:x=%d f:y=%d g:z=%d", n, n, n), at(n))
		}
		r.delete(key, test.columns, test.options...)
		r.equal(key+": "+r.get(key, all), key+": "+test.left)
	}
}

func TestAppend(t *testing.T) {
	r := newRig(t)
	r.put("r", "f:x=ab")
	result, err := r.client.Append(must(hrpc.NewAppStr(r.ctx, r.table, "r", cells("f:x=c g:z=d"))))
	r.ok(err)
	r.equal(show(result), "f:x=abc g:z=d")
	r.equal(r.get("r"), "f:x=abc g:z=d")
}

// Calls that are made at once travel together, to several regions.
func TestIncrement(t *testing.T) {
	r := newRig(t)
	increment := func(key string, amount int64) (int64, error) {
		return r.client.Increment(must(hrpc.NewIncStrSingle(r.ctx, r.table, key, "f", "n", amount)))
	}
	keys := []string{"a", "b", "c"}
	var seen [3][50]int
	var group sync.WaitGroup
	for k := range seen {
		for i := range seen[k] {
			group.Add(1)
			go func(key string, into *int) {
				defer group.Done()
				count, err := increment(key, 1)
				r.equal(err, nil)
				*into = int(count)
			}(keys[k], &seen[k][i])
		}
	}
	group.Wait()
	for k := range seen {
		sort.Ints(seen[k][:])
		for i, count := range seen[k] {
			r.equal(count, i+1)
		}
	}
	count, err := increment("a", -52)
	r.ok(err)
	r.equal(count, int64(-2))

	r.put("text", "f:n=abc")
	_, err = increment("text", 1)
	r.refused(err, "DoNotRetryIOException")
}

func TestCheckAndPut(t *testing.T) {
	r := newRig(t)
	for _, step := range []struct {
		expected, put string
		applies       bool
		left          string
	}{
		{"x", "f:q=1", false, ""},
		{"", "f:q=2", true, "f:q=2"},
		{"", "f:q=3", false, "f:q=2"},
		{"1", "f:q=4", false, "f:q=2"},
		{"2", "f:q=", true, "f:q="},
		{"", "f:q=5", true, "f:q=5"},
	} {
		applied, err := r.client.CheckAndPut(r.putting("r", step.put), "f", "q", []byte(step.expected))
		r.ok(err)
		r.equal(applied, step.applies)
		r.equal(r.get("r"), step.left)
	}
}

func TestScan(t *testing.T) {
	r := newRig(t)
	r.equal(r.keys("", ""), "")
	r.fill()
	r.equal(r.keys("", ""), "a1 a2 b1 b2 c1")
	r.equal(r.keys("", "", hrpc.NumberOfRows(1)), "a1 a2 b1 b2 c1")
	r.equal(r.keys("a2", "b2"), "a2 b1")
	r.equal(r.keys("b", "c"), "b1 b2")
	r.equal(r.keys("z", "", hrpc.Reversed()), "c1 b2 b1 a2 a1")
	r.equal(r.keys("b2", "a1", hrpc.Reversed(), hrpc.NumberOfRows(1)), "b2 b1 a2")
	r.equal(r.keys("", "", hrpc.TimeRangeUint64(11, 21)), "b1")
	r.equal(r.keys("a", "b", hrpc.CloseScanner(), hrpc.NumberOfRows(1)), "a1")

	onlyF := hrpc.Families(map[string][]string{"f": nil})
	for want, options := range map[string][]option{
		"f:x=new f:x=b1 f:y=y": {onlyF, hrpc.MaxVersions(2)},
		"f:x=new g:z=z":        {hrpc.MaxResultsPerColumnFamily(1)},
		"f:y=y":                {hrpc.ResultOffset(1)},
	} {
		results, err := r.scan(r.table, "b1", "b2", options...)
		r.ok(err)
		r.equal(len(results), 1)
		r.equal(show(results[0]), want)
	}

	scanner := r.client.Scan(must(hrpc.NewScanStr(r.ctx, r.table, hrpc.NumberOfRows(1))))
	first, err := scanner.Next()
	r.ok(err)
	r.equal(show(first), "f:x=a1 f:y=y g:z=z")
	r.ok(scanner.Close())
	_, err = scanner.Next()
	r.equal(err, io.EOF)
}

func TestPartialRows(t *testing.T) {
	r := newRig(t)
	var columns []string
	for i := 10; i < 30; i++ {
		columns = append(columns, fmt.Sprintf("f:%d=%s", i, strings.Repeat("v", 1000)))
	}
	row := strings.Join(columns, " ")
	r.put("a1", row)
	r.put("a2", row)
	joined := func(options ...option) (int, bool) {
		results, err := r.scan(r.table, "", "", append(options, hrpc.MaxResultSize(3000))...)
		r.ok(err)
		var shown []string
		for _, result := range results {
			shown = append(shown, show(result))
		}
		return len(results), strings.Join(shown, " ") == row+" "+row
	}
	count, isComplete := joined()
	r.equal([]any{count, isComplete}, []any{2, true})
	count, isComplete = joined(hrpc.AllowPartialResults())
	r.equal([]any{count > 2, isComplete}, []any{true, true})
}

func TestErrors(t *testing.T) {
	r := newRig(t)
	_, err := r.client.Get(must(hrpc.NewGetStr(r.ctx, "absent", "r")))
	r.equal(err, gohbase.TableNotFound)
	_, err = r.client.Put(r.putting("r", "absent:q=v"))
	r.refused(err, "NoSuchColumnFamilyException")
	_, err = r.scan(r.table, "", "", hrpc.Families(map[string][]string{"absent": nil}))
	r.refused(err, "NoSuchColumnFamilyException")
	r.equal(r.get("r"), "")
}

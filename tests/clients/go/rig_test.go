// Every call of gohbase's Client and AdminClient. scripts/check/other-clients runs these tests.
package clients

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/sirupsen/logrus"
	"github.com/tsuna/gohbase"
	"github.com/tsuna/gohbase/hrpc"
)

type option = func(hrpc.Call) error
type values = map[string]map[string][]byte

var quorum = os.Getenv("MINKE_ZOOKEEPER")

func TestMain(m *testing.M) {
	if quorum == "" {
		log.Fatal("MINKE_ZOOKEEPER must name a server's ZooKeeper port")
	}
	logrus.SetLevel(logrus.WarnLevel)
	log.SetOutput(io.Discard)
	os.Exit(m.Run())
}

// A rig has a table of its own, with the families f and g, and regions from "", "b" and "c".
type rig struct {
	*testing.T
	ctx    context.Context
	table  string
	client gohbase.Client
	admin  gohbase.AdminClient
}

func newRig(t *testing.T) *rig {
	// gohbase retries until its context ends.
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	client := gohbase.NewClient(quorum, gohbase.FlushInterval(time.Millisecond))
	t.Cleanup(func() { client.Close(); cancel() })
	r := &rig{t, ctx, t.Name(), client, gohbase.NewAdminClient(quorum)}
	r.ok(r.create())
	return r
}

func (r *rig) create() error {
	families := map[string]map[string]string{"f": nil, "g": {"VERSIONS": "1"}}
	splits := hrpc.SplitKeys([][]byte{[]byte("b"), []byte("c")})
	return r.admin.CreateTable(hrpc.NewCreateTable(r.ctx, []byte(r.table), families, splits))
}

// must is for making requests, which fails only if a test is wrong.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (r *rig) ok(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) equal(got, want any) {
	r.Helper()
	if !reflect.DeepEqual(got, want) {
		r.Errorf("got %#v, want %#v", got, want)
	}
}

func (r *rig) refused(err error, cause string) {
	r.Helper()
	if err == nil || !strings.Contains(err.Error(), cause) {
		r.Errorf("got the error %v, want one with %q", err, cause)
	}
}

// cells reads "f:x=1 f:y g", where the last is a whole family.
func cells(text string) values {
	all := values{}
	for _, cell := range strings.Fields(text) {
		column, value, _ := strings.Cut(cell, "=")
		family, qualifier, isColumn := strings.Cut(column, ":")
		if !isColumn {
			all[family] = nil
			continue
		}
		if all[family] == nil {
			all[family] = map[string][]byte{}
		}
		all[family][qualifier] = []byte(value)
	}
	return all
}

func show(result *hrpc.Result) string {
	var shown []string
	for _, cell := range result.Cells {
		shown = append(shown, fmt.Sprintf("%s:%s=%s", cell.Family, cell.Qualifier, cell.Value))
	}
	return strings.Join(shown, " ")
}

func at(timestamp uint64) option {
	return hrpc.TimestampUint64(timestamp)
}

func (r *rig) putting(key, text string, options ...option) *hrpc.Mutate {
	return must(hrpc.NewPutStr(r.ctx, r.table, key, cells(text), options...))
}

func (r *rig) put(key, text string, options ...option) {
	r.Helper()
	_, err := r.client.Put(r.putting(key, text, options...))
	r.ok(err)
}

func (r *rig) delete(key, text string, options ...option) {
	r.Helper()
	_, err := r.client.Delete(must(hrpc.NewDelStr(r.ctx, r.table, key, cells(text), options...)))
	r.ok(err)
}

func (r *rig) result(key string, options ...option) *hrpc.Result {
	r.Helper()
	result, err := r.client.Get(must(hrpc.NewGetStr(r.ctx, r.table, key, options...)))
	r.ok(err)
	return result
}

func (r *rig) get(key string, options ...option) string {
	r.Helper()
	return show(r.result(key, options...))
}

func (r *rig) scan(table, start, stop string, options ...option) ([]*hrpc.Result, error) {
	scanner := r.client.Scan(must(hrpc.NewScanRangeStr(r.ctx, table, start, stop, options...)))
	var results []*hrpc.Result
	for {
		result, err := scanner.Next()
		if err == io.EOF {
			return results, nil
		} else if err != nil {
			return results, err
		}
		results = append(results, result)
	}
}

func (r *rig) keys(start, stop string, options ...option) string {
	r.Helper()
	results, err := r.scan(r.table, start, stop, options...)
	if err != nil {
		return err.Error()
	}
	var keys []string
	for _, result := range results {
		keys = append(keys, string(result.Cells[0].Row))
	}
	return strings.Join(keys, " ")
}

func (r *rig) fill() {
	r.Helper()
	for _, key := range []string{"a1", "a2", "b1", "b2", "c1"} {
		r.put(key, "f:x="+key+" f:y=y g:z=z", at(10))
	}
	r.put("b1", "f:x=new", at(20))
}

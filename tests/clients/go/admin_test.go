package clients

import (
	"fmt"
	"strings"
	"testing"

	"github.com/tsuna/gohbase/hrpc"
)

func (r *rig) disable() error {
	return r.admin.DisableTable(hrpc.NewDisableTable(r.ctx, []byte(r.table)))
}

func (r *rig) enable() error {
	return r.admin.EnableTable(hrpc.NewEnableTable(r.ctx, []byte(r.table)))
}

func (r *rig) drop() error {
	return r.admin.DeleteTable(hrpc.NewDeleteTable(r.ctx, []byte(r.table)))
}

func (r *rig) tables(options ...option) string {
	r.Helper()
	tables, err := r.admin.ListTableNames(must(hrpc.NewListTableNames(r.ctx, options...)))
	r.ok(err)
	var names []string
	for _, table := range tables {
		names = append(names, fmt.Sprintf("%s:%s", table.Namespace, table.Qualifier))
	}
	return strings.Join(names, " ")
}

func TestTables(t *testing.T) {
	r := newRig(t)
	name, mine := "default:"+r.table, hrpc.ListRegex("TestTab.*")
	r.equal(strings.Contains(r.tables(), name), true)
	r.equal(r.tables(mine), name)
	r.equal(r.tables(mine, hrpc.ListNamespace("default")), name)
	r.equal(r.tables(hrpc.ListRegex("hbase:meta")), "")
	r.refused(r.create(), "TableExistsException")

	r.put("r", "f:q=v")
	r.refused(r.drop(), "TableNotDisabledException")
	r.refused(r.enable(), "TableNotDisabledException")
	r.ok(r.disable())
	r.refused(r.disable(), "TableNotEnabledException")
	r.ok(r.enable())
	r.equal(r.get("r"), "f:q=v")

	r.ok(r.disable())
	r.ok(r.drop())
	r.equal(r.tables(mine), "")
	r.refused(r.drop(), "TableNotFoundException")

	// The client still has the old regions in its cache.
	r.ok(r.create())
	r.equal(r.get("r"), "")
}

func TestSnapshots(t *testing.T) {
	r := newRig(t)
	list := func() string {
		snapshots, err := r.admin.ListSnapshots(hrpc.NewListSnapshots(r.ctx))
		r.ok(err)
		var shown []string
		for _, snapshot := range snapshots {
			shown = append(shown, snapshot.GetName()+" of "+snapshot.GetTable())
		}
		return strings.Join(shown, ", ")
	}
	snapshot := func() *hrpc.Snapshot { return must(hrpc.NewSnapshot(r.ctx, "before", r.table)) }
	r.put("a", "f:q=old")
	r.ok(r.admin.CreateSnapshot(snapshot()))
	r.equal(list(), "before of "+r.table)
	r.refused(r.admin.CreateSnapshot(snapshot()), "SnapshotExistsException")
	r.put("a", "f:q=new")
	r.put("c", "f:q=new")

	r.ok(r.disable())
	r.ok(r.admin.RestoreSnapshot(snapshot()))
	r.ok(r.enable())
	r.equal(r.get("a"), "f:q=old")
	r.equal(r.keys("", ""), "a")

	r.ok(r.admin.DeleteSnapshot(snapshot()))
	r.equal(list(), "")
	r.refused(r.admin.DeleteSnapshot(snapshot()), "SnapshotDoesNotExistException")
}

func TestBalancer(t *testing.T) {
	r := newRig(t)
	for _, step := range [][2]bool{{false, true}, {false, false}, {true, false}, {true, true}} {
		was, err := r.admin.SetBalancer(must(hrpc.NewSetBalancer(r.ctx, step[0])))
		r.ok(err)
		r.equal(was, step[1])
		status, err := r.admin.ClusterStatus()
		r.ok(err)
		r.equal(status.GetBalancerOn(), step[0])
	}
}

func TestStatusAndMoves(t *testing.T) {
	r := newRig(t)
	r.fill()
	status, err := r.admin.ClusterStatus()
	r.ok(err)
	if len(status.LiveServers) != 1 {
		r.Fatalf("the live servers are %v", status.LiveServers)
	}
	server := status.LiveServers[0].Server
	r.equal(status.Master.GetPort(), server.GetPort())
	r.equal(status.ClusterId.GetClusterId() != "", true)

	regions, err := r.scan("hbase:meta", r.table+",,", r.table+" ,,")
	r.ok(err)
	r.equal(len(regions), 3)
	// A region's name ends with its encoded name, between dots.
	encoded := []byte(strings.Split(string(regions[1].Cells[0].Row), ".")[1])
	here := fmt.Sprintf("%s,%d,%d", server.GetHostName(), server.GetPort(), server.GetStartCode())
	move := func(region []byte, options ...option) error {
		return r.admin.MoveRegion(must(hrpc.NewMoveRegion(r.ctx, region, options...)))
	}
	r.ok(move(encoded))
	r.ok(move(encoded, hrpc.WithDestinationRegionServer(here)))
	r.equal(r.keys("", ""), "a1 a2 b1 b2 c1")
	r.refused(move([]byte(strings.Repeat("0", 32))), "UnknownRegionException")
}

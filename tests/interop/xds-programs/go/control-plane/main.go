// Control-plane serves one service from go-control-plane's snapshot cache, as the benchmarks' peer.
//
// usage: control-plane XDS_PORT HTTP_PORT
//
// A POST of IP addresses, with spaces between them, makes those the endpoints of the cluster "stock".
package main

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync/atomic"

	core "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpoint "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	discovery "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/types"
	"github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	"github.com/envoyproxy/go-control-plane/pkg/resource/v3"
	"github.com/envoyproxy/go-control-plane/pkg/server/v3"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// everyone gives all clients one snapshot, which is the cache's cheapest use.
type everyone struct{}

func (everyone) ID(*core.Node) string { return "" }

func assignment(addresses []string) *endpoint.ClusterLoadAssignment {
	locality := &endpoint.LocalityLbEndpoints{Locality: &core.Locality{}, LoadBalancingWeight: wrapperspb.UInt32(1)}
	for _, address := range addresses {
		socket := &core.SocketAddress{Address: address, PortSpecifier: &core.SocketAddress_PortValue{PortValue: 8080}}
		host := &endpoint.Endpoint{Address: &core.Address{Address: &core.Address_SocketAddress{SocketAddress: socket}}}
		locality.LbEndpoints = append(locality.LbEndpoints, &endpoint.LbEndpoint{
			HostIdentifier: &endpoint.LbEndpoint_Endpoint{Endpoint: host},
		})
	}
	return &endpoint.ClusterLoadAssignment{ClusterName: "stock", Endpoints: []*endpoint.LocalityLbEndpoints{locality}}
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	snapshots := cache.NewSnapshotCache(true, everyone{}, nil)
	xds := grpc.NewServer()
	discovery.RegisterAggregatedDiscoveryServiceServer(xds, server.NewServer(context.Background(), snapshots, nil))
	listener := must(net.Listen("tcp", "127.0.0.1:"+os.Args[1]))
	go func() { log.Fatal(xds.Serve(listener)) }()

	var version atomic.Int64
	mux := http.NewServeMux()
	mux.HandleFunc("GET /", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("POST /", func(_ http.ResponseWriter, request *http.Request) {
		addresses := strings.Fields(string(must(io.ReadAll(request.Body))))
		resources := map[resource.Type][]types.Resource{resource.EndpointType: {assignment(addresses)}}
		snapshot := must(cache.NewSnapshot(strconv.FormatInt(version.Add(1), 10), resources))
		if err := snapshots.SetSnapshot(request.Context(), "", snapshot); err != nil {
			log.Fatal(err)
		}
	})
	log.Fatal(http.ListenAndServe("127.0.0.1:"+os.Args[2], mux))
}

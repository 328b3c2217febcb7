// Backend is a gRPC server that knows nothing of Muster. Every method answers with the server's port.
//
// usage: backend PORT [fail]
//
// With "fail", every method but the health check answers UNAVAILABLE. The method Hang never answers.
package main

import (
	"log"
	"net"
	"os"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

func answer(_ any, stream grpc.ServerStream) error {
	if len(os.Args) > 2 {
		return status.Error(codes.Unavailable, "told to fail")
	}
	if method, _ := grpc.MethodFromServerStream(stream); strings.HasSuffix(method, "/Hang") {
		<-stream.Context().Done()
	}
	if err := stream.RecvMsg(&wrapperspb.StringValue{}); err != nil {
		return err
	}
	return stream.SendMsg(wrapperspb.String(os.Args[1]))
}

// It handles no signal, so SIGTERM ends it at once, and only a drain can keep calls from failing.
func main() {
	listener, err := net.Listen("tcp", "127.0.0.1:"+os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	server := grpc.NewServer(grpc.UnknownServiceHandler(answer))
	grpc_health_v1.RegisterHealthServer(server, health.NewServer())
	log.Fatal(server.Serve(listener))
}

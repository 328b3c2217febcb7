// Client calls one method again and again, and prints "ok ANSWER" or "failed CODE DETAILS" for each call.
//
// usage: client TARGET METHOD
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	_ "google.golang.org/grpc/xds"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

func main() {
	channel, err := grpc.NewClient(os.Args[1], grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		log.Fatal(err)
	}
	for range time.Tick(10 * time.Millisecond) {
		var reply wrapperspb.StringValue
		if err := channel.Invoke(context.Background(), os.Args[2], &wrapperspb.StringValue{}, &reply); err != nil {
			fmt.Printf("failed %d %q\n", status.Code(err), err)
		} else {
			fmt.Println("ok", reply.Value)
		}
	}
}

import com.google.protobuf.StringValue;
import io.grpc.CallOptions;
import io.grpc.Grpc;
import io.grpc.InsecureChannelCredentials;
import io.grpc.MethodDescriptor;
import io.grpc.StatusRuntimeException;
import io.grpc.protobuf.ProtoUtils;
import io.grpc.stub.ClientCalls;

/**
 * Calls one method again and again, and prints "ok ANSWER" or "failed CODE DETAILS" for each call.
 *
 * <p>usage: Client TARGET METHOD
 */
public final class Client {
  private Client() {}

  public static void main(String[] args) throws InterruptedException {
    var channel = Grpc.newChannelBuilder(args[0], InsecureChannelCredentials.create()).build();
    var empty = StringValue.getDefaultInstance();
    var method =
        MethodDescriptor.newBuilder(ProtoUtils.marshaller(empty), ProtoUtils.marshaller(empty))
            .setType(MethodDescriptor.MethodType.UNARY)
            .setFullMethodName(args[1].substring(1))
            .build();
    while (true) {
      try {
        var reply = ClientCalls.blockingUnaryCall(channel, method, CallOptions.DEFAULT, empty);
        System.out.println("ok " + reply.getValue());
      } catch (StatusRuntimeException error) {
        System.out.println("failed " + error.getStatus().getCode().value() + " " + error.getMessage());
      }
      Thread.sleep(10);
    }
  }
}

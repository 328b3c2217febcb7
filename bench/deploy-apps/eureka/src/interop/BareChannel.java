package interop;

import muster.shaded.io.grpc.ManagedChannelBuilder;
import muster.shaded.registry.v1.RegistryGrpc;
import muster.shaded.registry.v1.RegistryOuterClass.ListServicesRequest;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.boot.autoconfigure.condition.ConditionalOnProperty;
import org.springframework.stereotype.Component;

/** The floor of the starter's cost: one gRPC channel that has made one call. */
@Component
@ConditionalOnProperty("bare-channel")
public class BareChannel {
  public BareChannel(@Value("${bare-channel}") String target) {
    var channel = ManagedChannelBuilder.forTarget(target).usePlaintext().build();
    RegistryGrpc.newBlockingStub(channel).listServices(ListServicesRequest.getDefaultInstance());
  }
}

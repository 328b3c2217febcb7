package muster.spring.net;

import java.io.IOException;
import java.net.HttpURLConnection;
import java.net.URI;
import java.net.URL;
import java.nio.charset.StandardCharsets;
import java.util.Base64;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.TreeMap;
import java.util.concurrent.TimeUnit;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

import javax.net.ssl.HttpsURLConnection;

import com.google.protobuf.Empty;
import io.grpc.CallOptions;
import io.grpc.Channel;
import io.grpc.ChannelCredentials;
import io.grpc.ConnectivityState;
import io.grpc.Grpc;
import io.grpc.InsecureChannelCredentials;
import io.grpc.ManagedChannel;
import io.grpc.Metadata;
import io.grpc.MethodDescriptor;
import io.grpc.Status;
import io.grpc.StatusRuntimeException;
import io.grpc.TlsChannelCredentials;
import io.grpc.protobuf.lite.ProtoLiteUtils;
import io.grpc.stub.ClientCalls;
import io.grpc.stub.MetadataUtils;
import org.jspecify.annotations.Nullable;

import org.springframework.boot.context.properties.bind.Binder;
import org.springframework.boot.ssl.SslManagerBundle;
import org.springframework.util.StringUtils;

/**
 * One server: its address, what it is sent with each request, and the connection that its
 * streams share.
 */
public final class Server {

	/**
	 * More lenient than {@link URI}, which refuses host names and passwords that Spring's
	 * clients take.
	 */
	private static final Pattern PARTS = Pattern
		.compile("(?i)http(s?)://(?:(.*)@)?(\\[[^]]+]|[^:/?#]+)(?::(\\d{1,5}))?(/[^?#]*)?(?:[?#].*)?");

	private static final MethodDescriptor<Empty, Empty> HEALTH_CHECK = MethodDescriptor
		.newBuilder(ProtoLiteUtils.marshaller(Empty.getDefaultInstance()),
				ProtoLiteUtils.marshaller(Empty.getDefaultInstance()))
		.setType(MethodDescriptor.MethodType.UNARY)
		.setFullMethodName("grpc.health.v1.Health/Check")
		.build();

	private static final Metadata.Key<String> CONTENT_TYPE = Metadata.Key.of("content-type",
			Metadata.ASCII_STRING_MARSHALLER);

	private static final Set<Status.Code> REFUSALS = Set.of(Status.Code.UNAUTHENTICATED, Status.Code.PERMISSION_DENIED,
			Status.Code.RESOURCE_EXHAUSTED);

	private static final int PROBE_MILLIS = 3000;

	/** Room for a service of 100,000 instances. */
	private static final int MAX_MESSAGE_BYTES = 256 << 20;

	private final String host;

	private final int port;

	private final boolean secure;

	private final String path;

	private final Map<String, String> headers;

	private final Tls tls;

	private @Nullable ManagedChannel channel;

	private Server(String host, int port, boolean secure, String path, Map<String, String> headers, Tls tls) {
		this.host = host;
		this.port = port;
		this.secure = secure;
		this.path = path;
		this.headers = headers;
		this.tls = tls;
	}

	/**
	 * Reads a URL, and the TLS keys under {@code tlsPrefix}. Credentials in the URL are
	 * used unless {@code headers} has others.
	 */
	public static Server of(String url, Map<String, String> headers, Binder binder, String tlsPrefix) {
		return parse(url, headers, binder.bindOrCreate(tlsPrefix, Tls.class))
			.orElseThrow(() -> new IllegalArgumentException(
					"'" + url.replaceFirst("(//|^)[^/]*@", "$1") + "' is not an http:// or https:// URL"));
	}

	private static Optional<Server> parse(String url, Map<String, String> headers, Tls tls) {
		Matcher parts = PARTS.matcher(url.trim());
		if (!parts.matches()) {
			return Optional.empty();
		}
		Map<String, String> all = new TreeMap<>(String.CASE_INSENSITIVE_ORDER);
		if (parts.group(2) != null) {
			String credentials = parts.group(2);
			boolean isEncoded = !Pattern.compile("%(?!\\p{XDigit}{2})").matcher(credentials).find();
			all.putAll(basic(isEncoded ? StringUtils.uriDecode(credentials, StandardCharsets.UTF_8) : credentials));
		}
		all.putAll(headers);
		boolean secure = !parts.group(1).isEmpty();
		int usualPort = secure ? 443 : 80;
		int port = (parts.group(4) != null) ? Integer.parseInt(parts.group(4)) : usualPort;
		return Optional
			.of(new Server(parts.group(3), port, secure, Objects.requireNonNullElse(parts.group(5), "/"), all, tls));
	}

	/** The header for {@code user:password}. */
	public static Map<String, String> basic(String credentials) {
		return Map.of("authorization",
				"Basic " + Base64.getEncoder().encodeToString(credentials.getBytes(StandardCharsets.UTF_8)));
	}

	/**
	 * A server that this one told of. It inherits the credentials only if the registry
	 * vouches for it, and never if that would send them without TLS.
	 */
	public Optional<Server> found(String url, boolean vouched) {
		boolean keepsTls = !this.secure || url.startsWith("https:");
		return parse(url, (vouched && keepsTls) ? this.headers : Map.of(), this.tls);
	}

	public boolean hasCredentials() {
		return this.headers.containsKey("authorization");
	}

	boolean isSecure() {
		return this.secure;
	}

	/** The connection, which adds this server's headers to each call. */
	public synchronized Channel channel() {
		// A channel that has failed would refuse calls until its own backoff, of up to
		// two minutes, is over.
		if (this.channel != null && this.channel.getState(false) == ConnectivityState.TRANSIENT_FAILURE) {
			disconnect();
		}
		if (this.channel == null) {
			Metadata metadata = new Metadata();
			this.headers
				.forEach((name, value) -> metadata.put(Metadata.Key.of(name, Metadata.ASCII_STRING_MARSHALLER), value));
			this.channel = Grpc
				.newChannelBuilder("dns:///" + this.host.replace("[", "%5B").replace("]", "%5D") + ":" + this.port,
						credentials())
				.intercept(MetadataUtils.newAttachHeadersInterceptor(metadata))
				.keepAliveTime(10, TimeUnit.SECONDS)
				.keepAliveTimeout(5, TimeUnit.SECONDS)
				.maxInboundMessageSize(MAX_MESSAGE_BYTES)
				.disableServiceConfigLookUp()
				.disableRetry()
				.build();
		}
		return this.channel;
	}

	private ChannelCredentials credentials() {
		if (!this.secure) {
			return InsecureChannelCredentials.create();
		}
		SslManagerBundle managers = this.tls.bundle().getManagers();
		return TlsChannelCredentials.newBuilder()
			.keyManager(managers.getKeyManagers())
			.trustManager(managers.getTrustManagers())
			.build();
	}

	/** Ends the connection and its streams. The next call makes a new one. */
	public synchronized void disconnect() {
		if (this.channel != null) {
			this.channel.shutdownNow();
			this.channel = null;
		}
	}

	/**
	 * Blocks. A proxy's own error, which says that nothing is behind it, is no answer.
	 */
	boolean answersHttp() {
		try {
			HttpURLConnection connection = (HttpURLConnection) new URL(this + this.path).openConnection();
			if (connection instanceof HttpsURLConnection https) {
				https.setSSLSocketFactory(this.tls.bundle().createSslContext().getSocketFactory());
			}
			connection.setRequestMethod("HEAD");
			connection.setInstanceFollowRedirects(false);
			connection.setConnectTimeout(PROBE_MILLIS);
			connection.setReadTimeout(PROBE_MILLIS);
			int status = connection.getResponseCode();
			connection.disconnect();
			return status > 0 && (status < 502 || status > 504);
		}
		catch (IOException | RuntimeException ex) {
			return false;
		}
	}

	/** Blocks. Muster's servers answer this check for anyone, even while they start. */
	public boolean answersGrpc() {
		try {
			ClientCalls.blockingUnaryCall(channel(), HEALTH_CHECK,
					CallOptions.DEFAULT.withDeadlineAfter(PROBE_MILLIS, TimeUnit.MILLISECONDS),
					Empty.getDefaultInstance());
			return true;
		}
		catch (StatusRuntimeException ex) {
			// Wrong credentials are refused in gRPC's own format. A proxy may use that
			// too, but for other codes.
			String type = (ex.getTrailers() != null) ? ex.getTrailers().get(CONTENT_TYPE) : null;
			return type != null && type.startsWith("application/grpc") && REFUSALS.contains(ex.getStatus().getCode());
		}
		catch (RuntimeException ex) {
			return false;
		}
	}

	/** The URL, without credentials. */
	@Override
	public String toString() {
		return (this.secure ? "https://" : "http://") + this.host + ":" + this.port;
	}

}

package muster.spring.config;

import java.math.BigInteger;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.TimeUnit;
import java.util.regex.Pattern;

import io.grpc.StatusRuntimeException;
import muster.config.v1.ConfigGrpc;
import muster.config.v1.ConfigOuterClass.GetRequest;
import muster.config.v1.EnvironmentOuterClass;
import muster.config.v1.EnvironmentOuterClass.Property;
import muster.config.v1.EnvironmentOuterClass.Selector;
import muster.spring.net.Server;
import org.apache.commons.logging.Log;

import org.springframework.boot.context.config.ConfigData;
import org.springframework.boot.context.config.ConfigDataLoader;
import org.springframework.boot.context.config.ConfigDataLoaderContext;
import org.springframework.boot.env.OriginTrackedMapPropertySource;
import org.springframework.boot.logging.DeferredLogFactory;
import org.springframework.boot.origin.Origin;
import org.springframework.boot.origin.OriginTrackedValue;
import org.springframework.core.env.MapPropertySource;
import org.springframework.core.env.PropertySource;
import org.springframework.util.Assert;

/**
 * Turns the config server's answer into property sources, with the names and precedence
 * that Spring's own client gives them.
 */
final class ConfigImportLoader implements ConfigDataLoader<ConfigImport> {

	private final Log logger;

	ConfigImportLoader(DeferredLogFactory logs) {
		this.logger = logs.getLog(ConfigImportLoader.class);
	}

	@Override
	public ConfigData load(ConfigDataLoaderContext context, ConfigImport resource) {
		List<PropertySource<?>> sources = new ArrayList<>(List.of(new ConfigImport.Marker(resource.location)));
		if (resource.givesValues) {
			ConfigImport.Pushed pushed = ConfigImport.PUSHED.get();
			boolean isPushed = pushed != null && pushed.location().urls().equals(resource.location.urls());
			(isPushed ? Optional.of(pushed.environment()) : fetch(resource)).ifPresent((environment) -> {
				sources.add(new MapPropertySource(Reloader.VERSION_SOURCE, environment.getVersion().isEmpty() ? Map.of()
						: Map.of(Reloader.VERSION_KEY, environment.getVersion())));
				environment.getSourcesList().forEach((source) -> sources.add(2, toPropertySource(source)));
			});
		}
		List<String> profiles = resource.location.selectors().get(0).getProfilesList();
		return new ConfigData(sources, (source) -> {
			ConfigData.Options options = ConfigData.Options.of(ConfigData.Option.IGNORE_IMPORTS,
					ConfigData.Option.IGNORE_PROFILES);
			boolean outranksLocalProfiles = (Reloader.REMOTE_PREFIX + "overrides").equals(source.getName())
					|| profiles.stream()
						.anyMatch((profile) -> !"default".equals(profile)
								&& source.getName().matches(".*[-,]" + Pattern.quote(profile) + "\\b.*"));
			return (outranksLocalProfiles && source.getName().startsWith(Reloader.REMOTE_PREFIX))
					? options.with(ConfigData.Option.PROFILE_SPECIFIC) : options;
		});
	}

	private Optional<EnvironmentOuterClass.Environment> fetch(ConfigImport resource) {
		Assert.state(resource.location.service().isEmpty(),
				"Finding the config server in the registry needs spring-cloud-starter-config");
		List<String> failures = new ArrayList<>();
		for (Selector selector : resource.location.selectors()) {
			for (Server server : resource.location.servers()) {
				try {
					return Optional.of(ConfigGrpc.newBlockingStub(server.channel())
						.withDeadlineAfter(1, TimeUnit.MINUTES)
						.get(GetRequest.newBuilder().setSelector(selector).build()));
				}
				catch (StatusRuntimeException ex) {
					failures.add(server + ": " + ex.getMessage());
				}
				finally {
					server.disconnect();
				}
			}
		}
		String message = "Cannot read the configuration over gRPC: " + String.join("; ", failures);
		Assert.state(resource.mayBeAbsent, message);
		this.logger.warn(message);
		return Optional.empty();
	}

	private static PropertySource<?> toPropertySource(EnvironmentOuterClass.PropertySource source) {
		Map<String, Object> values = new LinkedHashMap<>();
		for (Property property : source.getPropertiesList()) {
			Object value = switch (property.getTypedCase()) {
				case BOOLEAN -> property.getBoolean();
				case INTEGER -> toNumber(new BigInteger(property.getInteger()));
				case FLOAT -> property.getFloat();
				case TYPED_NOT_SET -> property.getText();
			};
			values.put(property.getKey(), OriginTrackedValue.of(value, new Line(source.getFile(), property.getLine())));
		}
		return new OriginTrackedMapPropertySource(Reloader.REMOTE_PREFIX + source.getName(), values, true);
	}

	/** The narrowest type, as a JSON reader would choose. */
	private static Number toNumber(BigInteger integer) {
		if (integer.bitLength() < Integer.SIZE) {
			return integer.intValue();
		}
		return (integer.bitLength() < Long.SIZE) ? Long.valueOf(integer.longValue()) : integer;
	}

	private record Line(String file, int number) implements Origin {

		@Override
		public String toString() {
			return this.file + ":" + this.number;
		}

	}

}

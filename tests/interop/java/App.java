import io.opentelemetry.api.GlobalOpenTelemetry;
import io.opentelemetry.api.trace.Span;
import io.opentelemetry.context.Scope;
import java.util.concurrent.Callable;
import java.util.logging.Logger;
import okhttp3.Credentials;
import okhttp3.OkHttpClient;
import okhttp3.Request;
import okhttp3.Response;
import org.apache.hc.client5.http.classic.methods.HttpGet;
import org.apache.hc.client5.http.impl.DefaultHttpRequestRetryStrategy;
import org.apache.hc.client5.http.impl.classic.CloseableHttpClient;
import org.apache.hc.client5.http.impl.classic.HttpClients;
import org.apache.hc.core5.util.TimeValue;

/** Arguments: a service's URL, a client, and routes. Each is asked for once; any resend is the client's. */
public class App {
  interface Client {
    int get(String url) throws Exception;
  }

  public static void main(String[] arguments) throws Exception {
    Client client = arguments[1].equals("okhttp") ? okHttp() : apache();
    step("checkout", () -> {
      Logger.getLogger("shop").warning("stock is low");
      for (int i = 2; i < arguments.length; i++) {
        String route = arguments[i];
        step(route, () -> client.get(arguments[0] + "/" + route));
      }
      return null;
    });
  }

  static void step(String name, Callable<?> work) throws Exception {
    Span span = GlobalOpenTelemetry.getTracer("shop").spanBuilder(name).startSpan();
    try (Scope scope = span.makeCurrent()) {
      work.call();
    } finally {
      span.end();
    }
  }

  static Client okHttp() {
    String login = Credentials.basic("user", "password");
    OkHttpClient client = new OkHttpClient.Builder()
        .authenticator((route, refusal) -> refusal.request().newBuilder().header("Authorization", login).build())
        .build();
    return url -> {
      try (Response response = client.newCall(new Request.Builder().url(url).build()).execute()) {
        return response.code();
      }
    };
  }

  static Client apache() {
    CloseableHttpClient client = HttpClients.custom()
        .setRetryStrategy(new DefaultHttpRequestRetryStrategy(2, TimeValue.ofMilliseconds(10)))
        .build();
    return url -> client.execute(new HttpGet(url), response -> response.getCode());
  }
}

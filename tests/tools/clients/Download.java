import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse.BodyHandlers;
import java.nio.file.Path;

/** Saves the URL in its first argument as the file in its second. */
class Download {
    public static void main(String[] args) throws Exception {
        HttpRequest request = HttpRequest.newBuilder(URI.create(args[0])).build();
        HttpClient.newHttpClient().send(request, BodyHandlers.ofFile(Path.of(args[1])));
    }
}

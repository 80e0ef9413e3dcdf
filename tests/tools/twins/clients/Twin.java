import java.net.URI;
import java.net.http.*;
import java.net.http.HttpRequest.BodyPublishers;
import java.net.http.HttpResponse.BodyHandlers;
import java.nio.file.*;
import java.util.concurrent.*;

/** twin.py's work, with Java's HttpClient. */
class Twin {
    static final HttpClient CLIENT = HttpClient.newHttpClient();

    static HttpResponse<byte[]> send(HttpRequest.Builder request) throws Exception {
        return CLIENT.sendAsync(request.build(), BodyHandlers.ofByteArray()).get(60, TimeUnit.SECONDS);
    }

    static String perform(String id, String method, String url, String upload, String chunked, String warmUp) {
        try {
            if (!warmUp.equals("-")) send(HttpRequest.newBuilder(URI.create(warmUp)));
            var body = upload.equals("-") ? BodyPublishers.noBody() : BodyPublishers.ofFile(Path.of(upload));
            if (!chunked.equals("-")) body = BodyPublishers.fromPublisher(body);
            var response = send(HttpRequest.newBuilder(URI.create(url)).method(method, body));
            Files.write(Path.of(id), response.body());
            return response.statusCode() + " -";
        } catch (Exception error) {
            return "0 " + error.getClass().getSimpleName();
        }
    }

    public static void main(String[] args) throws Exception {
        for (var line : Files.readAllLines(Path.of("jobs"))) {
            var job = line.split(" ");
            new Thread(() -> {
                System.out.println(job[0] + " " + perform(job[0], job[1], job[2], job[3], job[4], job[6]));
            }).start();
        }
    }
}

/* image.* */
#include "daemon/api/api.h"
#include "daemon/core/images.h"

static const RpcField build_fields[] = {
        PROGRESS_FIELD,
        { 0 },
};

static int build(RpcCall *call, const void *params, json_t **result, Error *error) {
        Client *client = api_client(call);
        Caller caller = api_caller(call);
        Image image;
        int r = images_ensure_core(client->daemon, &caller, NULL, &image, error);
        if (r == 0)
                *result = image_describe(client->daemon, client->owner.uid, &image);
        return r;
}

static int list(RpcCall *call, const void *params, json_t **result, Error *error) {
        Client *client = api_client(call);
        scoped_free Image *images = NULL;
        size_t count = 0;
        int r = off_loop(image_list(client->daemon->host, &images, &count, error));
        if (r < 0)
                return r;

        *result = json_array();
        for (size_t i = 0; i < count; i++)
                json_array_append_new(*result, image_describe(client->daemon, client->owner.uid, &images[i]));
        return 0;
}

const RpcMethod image_methods[] = {
        { "image.build", build, build_fields, sizeof(Target), "Builds the core image unless it is there.",
          "The image." },
        { "image.list", list, NULL, 0, "Lists the images.", "A list of images." },
        { 0 },
};

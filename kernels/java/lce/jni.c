// The native methods of LceDelegate.java.
#include <jni.h>
#include <stdint.h>

#include "lce_delegate.h"

JNIEXPORT jlong JNICALL Java_lce_LceDelegate_create(JNIEnv *env, jclass type, jstring threads) {
  (void)type;
  const char *key = "threads", *value = (*env)->GetStringUTFChars(env, threads, NULL);
  if (!value) return 0;
  struct TfLiteDelegate *delegate = tflite_plugin_create_delegate(&key, &value, 1, NULL);
  (*env)->ReleaseStringUTFChars(env, threads, value);
  return (jlong)(intptr_t)delegate;
}

JNIEXPORT void JNICALL Java_lce_LceDelegate_destroy(JNIEnv *env, jclass type, jlong handle) {
  (void)env, (void)type;
  tflite_plugin_destroy_delegate((struct TfLiteDelegate *)(intptr_t)handle);
}
